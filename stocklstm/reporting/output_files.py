"""Write a report's page, evaluation.json and tables, in place of those of an earlier report in the same folder."""

import io
import json
import math
from contextlib import ExitStack
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import jinja2
import pyarrow as pa
import pyarrow.parquet as pq

from stocklstm.common import inputs
from stocklstm.common.errors import UserError
from stocklstm.common.file_sets import folder_to_itself, replace_together
from stocklstm.common.spreadsheets import csv_bytes
from stocklstm.common.storage import json_text, read_json, stamp, stand_in
from stocklstm.evaluation.evaluate import Evaluation
from stocklstm.evaluation.forecasters import MODEL_KEY
from stocklstm.reporting.contents import Contents
from stocklstm.reporting.latex import latex_table
from stocklstm.reporting.pictures import Picture, draw_learning_curves, draw_time_spent
from stocklstm.reporting.section import LEAD, Cells, Chapter, ReportTable, View, dates_as_text
from stocklstm.reporting.sections import SECTIONS, SUMMED_UP_IN
from stocklstm.runs.run import Run

EVALUATION = "evaluation.json"
HOLDINGS = "holdings.parquet"
PAGE = "report.html"
TABLES = "tables"
PARTS = "reports"  # the folder for reports on a part of the test
TRAINING = Chapter(90, "Training")

Part = tuple[View, Cells | None]  # a view, and its rows as text


def report_files() -> list[str]:
    """Return every file that a report may write, by its path within the folder."""
    return [PAGE, EVALUATION, HOLDINGS, *(name for key in SECTIONS for name in _names_of_table(key))]


def write_report(folder: Path, part: str | None, contents: Contents, holdings: pa.Table | None, page: str) -> Path:
    """Put the report in the place of the folder's earlier one, all at once, and return where it went.

    One on a `part` of the test never replaces one on all of it, but goes into a subfolder.
    """
    # evaluation.json says which files are the report's, so it comes first. The page shows that all are there.
    files = {EVALUATION: json_text(_as_json(contents)).encode()}
    for key, table in contents.tables.items():
        files |= _files_of_table(key, table)
    if holdings is not None:
        content = io.BytesIO()
        pq.write_table(holdings, content, use_dictionary=["date", "id"])
        files[HOLDINGS] = content.getvalue()
    files[PAGE] = page.encode()

    with ExitStack() as locks:
        locks.enter_context(folder_to_itself(folder))
        earlier = _earlier_report(folder)
        if part and earlier and not earlier.get("method", {}).get("part"):
            folder = folder / PARTS / part
            locks.enter_context(folder_to_itself(folder))
            earlier = _earlier_report(folder)
        obsolete = [HOLDINGS] if earlier.get("holdings") and holdings is None else []
        for key in _tables_of(earlier) - contents.tables.keys():
            csv, latex = _names_of_table(key)
            obsolete += [csv, stand_in(Path(csv)).as_posix(), latex]
        replace_together(folder, files, obsolete)
    return folder


@inputs.of_one_command()  # the earlier report is no input
def _earlier_report(folder: Path) -> dict[str, Any]:
    try:
        return read_json(folder / EVALUATION, "evaluation")
    except UserError:  # no report has been here, or none that we can read
        return {}


def _tables_of(earlier: dict[str, Any]) -> set[str]:
    """Return the keys of the tables that a report wrote. Any other file is the user's, whatever its name."""
    return {key for key in SECTIONS if SUMMED_UP_IN.get(key, key) in earlier}


def _names_of_table(key: str) -> tuple[str, str]:
    return f"{TABLES}/{key}.csv", f"{TABLES}/{key}.tex"


def _files_of_table(key: str, table: ReportTable) -> dict[str, bytes]:
    csv, latex = _names_of_table(key)
    in_paper = table.frame if table.in_paper is None else table.in_paper
    return {csv: csv_bytes(dates_as_text(table.frame)), latex: latex_table(table.cells(in_paper)).encode()}


def _as_json(contents: Contents) -> dict[str, Any]:
    evaluation = contents.findings.evaluation
    facts = contents.findings.predictions.facts
    tables = {key: _records(table) for key, table in contents.tables.items() if key not in SUMMED_UP_IN}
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
    """Return a table's rows through pandas' own JSON, which turns NaN into null and NumPy's numbers into plain ones."""
    return json.loads(dates_as_text(table.frame).to_json(orient="records", double_precision=12))


def _model_r2(evaluation: Evaluation) -> float | None:
    """Return the model's R², or None if the target has none, as classes do not, or the model forecasts nothing."""
    losses = evaluation.evidence.losses.overall
    if "r2" not in losses or MODEL_KEY not in losses.index:
        return None
    r2 = float(losses.loc[MODEL_KEY, "r2"])
    return r2 if math.isfinite(r2) else None


def render_page(contents: Contents, title: str, config: str) -> str:
    """Return the report as one HTML page that needs no other file."""
    predictions = contents.findings.predictions
    chapters = _chapters(contents)
    return _template().render(
        title=title,
        answer=contents.answer,
        method=contents.method,
        doubts=contents.doubts,
        notes=contents.other_notes,
        lead=chapters.pop(LEAD),
        chapters=chapters,
        data=predictions.facts,
        period=contents.findings.evaluation.period,
        has_one_split=not predictions.folds,
        config=config,
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["thousands"] = "{:,}".format
    return environment.from_string(Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8"))


def _chapters(contents: Contents) -> dict[Chapter, list[Part]]:
    """Return each chapter's parts, in the page's order."""
    parts: list[Part] = [(view, None) for view in _training_views(contents.findings.predictions.runs)]
    for table in contents.tables.values():
        parts += [(view, None if view.rows is None else table.cells(view.rows)) for view in table.views]
    chapters: dict[Chapter, list[Part]] = {}
    for view, cells in sorted(parts, key=lambda part: (part[0].chapter, part[0].place)):
        chapters.setdefault(view.chapter, []).append((view, cells))
    return chapters


def _training_views(runs: list[Run]) -> list[View]:
    trained = [run for run in runs if len(run.metrics)]  # imported weights have no epochs
    if not trained:
        return []
    metrics = [run.metrics for run in trained]
    summaries = [run.summary for run in trained]
    pictures = [
        Picture("Training and validation loss by epoch", partial(draw_learning_curves, metrics)),
        Picture("Seconds spent in each phase", partial(draw_time_spent, summaries), left_margin=1.2),
    ]
    return [View(chapter=TRAINING, pictures=pictures)]
