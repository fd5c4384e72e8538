"""Write evaluation.json and the tables' files, in place of those of an earlier report in the same folder."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from stocklstm.errors import UserError
from stocklstm.evaluation.evaluate import Evaluation
from stocklstm.evaluation.forecasters import MODEL_KEY
from stocklstm.report.contents import Contents
from stocklstm.report.latex import latex_table
from stocklstm.report.section import ReportTable, dates_as_text
from stocklstm.report.sections import all_sections
from stocklstm.spreadsheets import write_csv
from stocklstm.storage import atomic_file, read_json, stamp, stand_in, write_json, write_text, writing

EVALUATION = "evaluation.json"
HOLDINGS = "holdings.parquet"
TABLES = "tables"


def write_files(folder: Path, contents: Contents) -> None:
    """Remove the earlier report's other tables, replace evaluation.json, and write the tables, in that order.

    evaluation.json says which tables are the report's. In this order, a report that is interrupted leaves no table
    that the next one would not know of.
    """
    earlier = _earlier_report(folder)
    for key in _tables_of(earlier) - contents.tables.keys():
        _remove_table(folder / TABLES, key)
    if earlier.get("holdings"):
        with writing(folder / HOLDINGS):
            (folder / HOLDINGS).unlink(missing_ok=True)
    write_json(folder / EVALUATION, _as_json(contents))
    for key, table in contents.tables.items():
        _write_table(folder / TABLES, key, table)
    _write_holdings(folder / HOLDINGS, contents.findings.evaluation)


def holds_whole_report(folder: Path) -> bool:
    earlier = _earlier_report(folder)
    return bool(earlier) and not earlier.get("method", {}).get("part")


def _earlier_report(folder: Path) -> dict[str, Any]:
    try:
        return read_json(folder / EVALUATION, "evaluation")
    except UserError:  # no report has been here, or none that we can read
        return {}


def _tables_of(earlier: dict[str, Any]) -> set[str]:
    """The keys of the tables that a report wrote. Any other file is the user's, whatever its name."""
    return {section.key for section in all_sections() if (section.summed_up_in or section.key) in earlier}


def _remove_table(folder: Path, key: str) -> None:
    csv = folder / f"{key}.csv"
    for path in (csv, stand_in(csv), folder / f"{key}.tex"):
        with writing(path, "It is an earlier report's table. Close it in the program that has it open, or delete it."):
            path.unlink(missing_ok=True)


def _write_table(folder: Path, key: str, table: ReportTable) -> None:
    write_csv(dates_as_text(table.frame), folder / f"{key}.csv")
    in_paper = table.frame if table.in_paper is None else table.in_paper
    write_text(folder / f"{key}.tex", latex_table(table.cells(in_paper)))


def _write_holdings(path: Path, evaluation: Evaluation) -> None:
    """The model's main strategy, date by date."""
    portfolios = evaluation.portfolios
    if portfolios is None:
        return
    held = portfolios.backtesters[portfolios.weighting].holdings(evaluation.scores[MODEL_KEY])
    held = held.sort_values("day", kind="stable")
    columns = {
        "date": portfolios.holding.date_of(held["day"].to_numpy()),
        "id": pa.array(portfolios.holding.table.ids).take(held["stock"].to_numpy()),
        "weight": held["weight"].to_numpy(),
    }
    with atomic_file(path) as file:
        pq.write_table(pa.table(columns), file, use_dictionary=["date", "id"])


def _as_json(contents: Contents) -> dict[str, Any]:
    evaluation = contents.findings.evaluation
    facts = contents.findings.predictions.facts
    series = {section.key for section in all_sections() if section.summed_up_in}
    tables = {key: _records(table) for key, table in contents.tables.items() if key not in series}
    return {
        **stamp("evaluation"),
        "answer": asdict(contents.answer),
        "notes": contents.notes,
        "synthetic": facts["synthetic"],
        "method": contents.method,
        "data": facts,
        **tables,
        "holdings": HOLDINGS if evaluation.portfolios else None,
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
