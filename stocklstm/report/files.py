"""Write evaluation.json and the tables' files, in place of those of an earlier report in the same folder."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from stocklstm.errors import UserError
from stocklstm.evaluation.evaluate import Evaluation
from stocklstm.evaluation.forecasters import MODEL_KEY
from stocklstm.report.contents import Contents
from stocklstm.report.latex import latex_table
from stocklstm.report.section import ReportTable, dates_as_text
from stocklstm.report.sections import all_sections
from stocklstm.spreadsheets import write_csv
from stocklstm.storage import read_json, stamp, stand_in, write_json, write_text, writing

EVALUATION = "evaluation.json"
TABLES = "tables"


def write_files(folder: Path, contents: Contents) -> None:
    """Remove the earlier report's other tables, replace evaluation.json, and write the tables, in that order.

    evaluation.json says which tables are the report's. In this order, a report that is interrupted leaves no table
    that the next one would not know of.
    """
    for key in _earlier_tables(folder) - contents.tables.keys():
        _remove_table(folder / TABLES, key)
    write_json(folder / EVALUATION, _as_json(contents))
    for key, table in contents.tables.items():
        _write_table(folder / TABLES, key, table)


def _earlier_tables(folder: Path) -> set[str]:
    """The keys of the tables that the folder's report wrote. Any other file is the user's, whatever its name."""
    try:
        earlier = read_json(folder / EVALUATION, "evaluation")
    except UserError:  # no report has been here, or none that we can read
        return set()
    return {section.key for section in all_sections() if (section.summed_up_in or section.key) in earlier}


def _remove_table(folder: Path, key: str) -> None:
    csv = folder / f"{key}.csv"
    for path in (csv, stand_in(csv), folder / f"{key}.tex"):
        with writing(path, "It is an earlier report's table. Close it in the program that has it open, or delete it."):
            path.unlink(missing_ok=True)


def _write_table(folder: Path, key: str, table: ReportTable) -> None:
    write_csv(dates_as_text(table.frame), folder / f"{key}.csv")
    in_latex = [name for name in table.frame if table.column(name).in_latex]
    write_text(folder / f"{key}.tex", latex_table(table.cells(table.frame[in_latex])))


def _as_json(contents: Contents) -> dict[str, Any]:
    evaluation = contents.findings.evaluation
    facts = contents.findings.predictions.facts
    series = {section.key for section in all_sections() if section.summed_up_in}
    tables = {key: _records(table) for key, table in contents.tables.items() if key not in series}
    return {
        **stamp("evaluation"),
        "answer": asdict(evaluation.answer),
        "notes": contents.notes,
        "synthetic": facts["synthetic"],
        "method": contents.method,
        "data": facts,
        **tables,
        "r2": _model_r2(evaluation),
    }


def _records(table: ReportTable) -> list[dict[str, Any]]:
    """Through pandas' own JSON, which turns NaN into null and NumPy's numbers into plain ones."""
    return json.loads(dates_as_text(table.frame).to_json(orient="records", double_precision=12))


def _model_r2(evaluation: Evaluation) -> float | None:
    """None if the target has no R², as classes do not, or if the model forecasts nothing."""
    losses = evaluation.evidence.losses.overall
    if "r2" not in losses or MODEL_KEY not in losses.index:
        return None
    r2 = float(losses.loc[MODEL_KEY, "r2"])
    return r2 if math.isfinite(r2) else None
