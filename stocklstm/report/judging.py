"""From predictions to a finished report: choose the samples, evaluate them, and write every output."""

import html
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from stocklstm import console
from stocklstm.config.commands import ReportOptions
from stocklstm.config.settings import Settings
from stocklstm.evaluation.alphas import Factors
from stocklstm.evaluation.evaluate import evaluate
from stocklstm.evaluation.forecasters import line_up
from stocklstm.evaluation.holdings import Holding
from stocklstm.evaluation.tasks import task_of
from stocklstm.report.contents import Contents, compile_contents
from stocklstm.report.files import holds_whole_report, write_files
from stocklstm.report.page import render_page
from stocklstm.report.predictions import Predictions
from stocklstm.report.section import Findings
from stocklstm.report.selection import Selection, select
from stocklstm.storage import write_text

PARTS = "reports"  # the folder for reports on a part of the test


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
    """`settings` hold the filters, and say where a rival's data is and what runs its model."""
    selection = select(subject.predictions, settings, options)
    contents = compile_contents(_findings(subject.predictions, selection, options, factors))
    folder = _folder(subject, selection, options)
    write_files(folder, contents)
    page = render_page(contents, subject.title, subject.config)
    write_text(folder / "report.html", page)
    _tell(contents, folder / "report.html")
    return Report(
        folder=folder,
        answer=asdict(contents.answer),
        notes=contents.notes,
        method=contents.method,
        tables={key: table.frame for key, table in contents.tables.items()},
        predictions=selection.frame.drop(columns="end_row").reset_index(drop=True),
        page=page,
    )


def _findings(
    predictions: Predictions, selection: Selection, options: ReportOptions, factors: Factors | None
) -> Findings:
    samples = predictions.samples
    frame = selection.frame
    forecasters = line_up(predictions.model, task_of(samples.table).baselines, selection.rivals)
    holding = Holding.of(samples.table, samples.options.label_lag, frame["end_row"].to_numpy())
    evaluation = evaluate(frame, holding, forecasters, options, factors)
    importance = None
    if options.importance:
        from stocklstm.report.importance import measure_importance  # it loads torch

        importance = measure_importance(predictions, evaluation)
    return Findings(predictions, selection, evaluation, importance)


def _folder(subject: Subject, selection: Selection, options: ReportOptions) -> Path:
    """A report on a part of the test never replaces one on all of it."""
    if options.output:
        return Path(options.output).expanduser()
    if selection.part and holds_whole_report(subject.folder):
        return subject.folder / PARTS / selection.part
    return subject.folder


def _tell(contents: Contents, page: Path) -> None:
    console.item("Answer", f"{contents.answer.headline} {contents.answer.detail}")
    if contents.findings.predictions.facts["synthetic"]:
        console.item("Note", "The data is synthetic.")
    for note in contents.notes:
        console.item("Note", note)
    console.path_item("Report", page)
