"""From predictions to a finished report: choose the samples, evaluate them, and write every output."""

import html
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from stocklstm import console
from stocklstm.config.commands import ReportOptions
from stocklstm.config.options import iso_date
from stocklstm.config.settings import Settings
from stocklstm.errors import UserError
from stocklstm.evaluation.alphas import Factors
from stocklstm.evaluation.evaluate import evaluate
from stocklstm.evaluation.forecasters import line_up
from stocklstm.evaluation.tasks import task_of
from stocklstm.report.contents import Contents, compile_contents
from stocklstm.report.files import write_files
from stocklstm.report.importance import measure_importance
from stocklstm.report.page import render_page
from stocklstm.report.predictions import Predictions
from stocklstm.report.rivals import with_rivals
from stocklstm.report.section import Findings
from stocklstm.storage import write_text


@dataclass(frozen=True)
class Subject:
    """What a report is about."""

    predictions: Predictions
    title: str
    config: str  # the text of the config that it was trained with, or empty
    folder: Path  # where its report goes, unless --output says otherwise


@dataclass(frozen=True)
class Report:
    """What `report` and `walk_forward` return. A notebook shows it as the page. It can be used as a path."""

    folder: Path
    answer: dict[str, Any]
    notes: list[str] = field(repr=False)
    method: dict[str, Any] = field(repr=False)
    tables: dict[str, pd.DataFrame] = field(repr=False)
    predictions: pd.DataFrame = field(repr=False)  # the samples that were judged
    page: str = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.folder)

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 45rem; border: 0"  # in a frame, the page's styles leave the notebook alone
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.page)}"></iframe>'


def judge(subject: Subject, settings: Settings, options: ReportOptions, factors: Factors | None) -> Report:
    """`settings` say where the data is and what runs a model, for rivals and for importance."""
    contents = _contents(subject.predictions, settings, options, factors)
    folder = Path(options.output).expanduser() if options.output else subject.folder
    write_files(folder, contents)
    page = render_page(contents, subject.title, subject.config)
    write_text(folder / "report.html", page)
    _tell(contents, folder / "report.html")

    evaluation = contents.findings.evaluation
    return Report(
        folder=folder,
        answer=asdict(evaluation.answer),
        notes=contents.notes,
        method=contents.method,
        tables={key: table.frame for key, table in contents.tables.items()},
        predictions=evaluation.frame.drop(columns="end_row").reset_index(drop=True),
        page=page,
    )


def _contents(
    predictions: Predictions, settings: Settings, options: ReportOptions, factors: Factors | None
) -> Contents:
    table = predictions.samples.table
    common = with_rivals(_between_dates(predictions.frame, options), table, settings, options)
    forecasters = line_up(predictions.model, task_of(table).baselines, common.rivals)
    evaluation = evaluate(common.frame, predictions.holding, forecasters, options, factors)
    importance = measure_importance(predictions, common.frame, settings) if options.importance else None
    findings = Findings(predictions, evaluation, importance)
    return compile_contents(findings, sample_notes=[*predictions.notes, *common.notes])


def _between_dates(frame: pd.DataFrame, options: ReportOptions) -> pd.DataFrame:
    first = frame["date"].min()
    last = frame["date"].max()
    start = iso_date("start", options.start) or first
    end = iso_date("end", options.end) or last
    frame = frame[frame["date"].between(start, end)]
    if frame.empty:
        raise UserError(f"No test sample lies between --start and --end. The test runs from {first:%F} to {last:%F}.")
    return frame


def _tell(contents: Contents, page: Path) -> None:
    answer = contents.findings.evaluation.answer
    console.item("Answer", f"{answer.headline} {answer.detail}")
    if contents.findings.predictions.facts["synthetic"]:
        console.item("Note", "The data is synthetic.")
    for note in contents.notes:
        console.item("Note", note)
    console.say(f"{'Report':<11}{page}")  # on one line, however long, so that the path can be copied
