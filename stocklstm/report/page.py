"""The report as one HTML page, which needs no other file."""

from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

import jinja2

from stocklstm.report.contents import Contents
from stocklstm.report.pictures import Picture, draw_learning_curves, draw_time_spent
from stocklstm.report.section import LEAD, Cells, Chapter, View
from stocklstm.run_store.run import Run

TRAINING = Chapter(90, "Training")
_TEMPLATE = Path(__file__).with_name("report.html.jinja")


@dataclass(frozen=True)
class _Part:
    view: View
    cells: Cells | None  # the view's rows, as text


def render_page(contents: Contents, title: str, config: str) -> str:
    """`config` is the text of the config that was trained with, or empty."""
    predictions = contents.findings.predictions
    evaluation = contents.findings.evaluation
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["thousands"] = "{:,}".format
    environment.filters["periods"] = evaluation.period.count
    chapters = _chapters(contents)
    template = environment.from_string(_TEMPLATE.read_text(encoding="utf-8"))
    return template.render(
        title=title,
        answer=contents.answer,
        method=contents.method,
        notes=contents.notes,
        lead=chapters.pop(LEAD),
        chapters=chapters,
        data=predictions.facts,
        has_one_split=not predictions.folds,
        config=config,
    )


def _chapters(contents: Contents) -> dict[Chapter, list[_Part]]:
    """In the page's order."""
    parts = [_Part(view, None) for view in _training_views(contents.findings.predictions.runs)]
    for table in contents.tables.values():
        for view in table.views:
            cells = None if view.rows is None else table.cells(view.rows)
            parts.append(_Part(view, cells))
    parts.sort(key=lambda part: (part.view.chapter, part.view.place))
    return {chapter: list(its_parts) for chapter, its_parts in groupby(parts, key=lambda part: part.view.chapter)}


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
