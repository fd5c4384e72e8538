"""`stocklstm report` and `stocklstm.report`: the way from a run to its page.

`make_report` finds out what was given and gets its predictions. For a run, `of_run` does that in four steps: it reads
the run, chooses the unseen dates, scores them and adds the baselines. `judge` takes the other four: it selects,
evaluates, formats and writes. No step calls an earlier one.
"""

import html
import os
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from stocklstm.common import console, inputs
from stocklstm.common.errors import UserError
from stocklstm.config.assignments import Source
from stocklstm.config.commands import ReportOptions
from stocklstm.config.options import iso_date
from stocklstm.config.settings import Settings
from stocklstm.config.side_files import Entry, SideOptions
from stocklstm.data.overview import doubts_about
from stocklstm.evaluation.alphas import Factors
from stocklstm.evaluation.evaluate import evaluate
from stocklstm.evaluation.figures import all_figures, main_holdings
from stocklstm.evaluation.forecasters import Forecaster, line_up
from stocklstm.evaluation.tasks import task_of
from stocklstm.reporting import unused_options
from stocklstm.reporting.contents import Contents, compile_contents
from stocklstm.reporting.factor_files import read_factors
from stocklstm.reporting.going_live import since_going_live
from stocklstm.reporting.output_files import PAGE, render_page, report_files, write_report
from stocklstm.reporting.predictions import Predictions, of_run, of_walk_forward, read_run, table_of_folds
from stocklstm.reporting.scales import baselines_with_scales, with_its_scales
from stocklstm.reporting.score_files import of_file
from stocklstm.reporting.section import Findings
from stocklstm.reporting.selection import select
from stocklstm.runs.folds import is_study, sharpes_of_sweep, stored_folds, trials_of_sweep, with_studys_options
from stocklstm.runs.run import find_run
from stocklstm.trading.funds import index_of, market_for
from stocklstm.trading.holding import Holding
from stocklstm.trading.policies import OPTIMAL, main_weighting
from stocklstm.training.python_calls import Overrides, as_path, own_values, settings_of_call, with_scored_data

PathLike = str | os.PathLike


@dataclass(frozen=True)
class Report:
    """A finished report, as `report` and `walk_forward` return it.

    A notebook shows its page, and it can be used as a path.
    """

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


@inputs.of_one_command()
def report(
    run: PathLike | pd.DataFrame | dict[str, Any],
    data: PathLike | pd.DataFrame | None = None,
    *,
    overrides: Overrides = None,
    **options: Any,
) -> Report:
    """Judge a run's predictions, as `stocklstm report` does, and return the report.

    Args:
        run: A run, a walk-forward, their folder, or a file or DataFrame of predictions.
        data: As --data.path: a file, folder, glob or DataFrame. Default: the data that it was trained on.
        overrides: Other options, as for `fit`.
        options: Those of the command line, such as start, top, hold, costs, factors, against and output.
    """
    with tempfile.TemporaryDirectory() as scratch:
        values = own_values("report", options, Path(scratch))
        given = run.get("path") if isinstance(run, dict) else run
        if isinstance(given, pd.DataFrame):  # its file is temporary, so the report cannot go beside it
            values.setdefault("output", "dataframe-report")
        settings = settings_of_call("report", None, overrides).with_values(values, Source.PYTHON)
        return make_report(as_path(run, Path(scratch)), with_scored_data(settings, data))


def make_report(given: Entry, settings: Settings) -> Report:
    """Report on a run, a walk-forward, or a file of scores, which may have keys as any side file."""
    options = settings.own_options(ReportOptions)
    # A bad date or factor file is refused before the slow work.
    start = iso_date("start", options.start)
    iso_date("end", options.end)
    factors = read_factors(options.factors)

    file = SideOptions.of("scores", given)
    path = Path(file.path).expanduser()
    if path.is_file():
        if options.importance:
            raise UserError(f"{path}: --importance needs a model, and this is a file. Give a run.")
        folder = path.with_name(f"{path.stem}-report")
        _declare_outputs(options, folder)
        settings, doubts = unused_options.for_a_file(settings)
        predictions = of_file(file, settings)
        title = path.name
        config = ""
    elif is_study(path):
        folder = path
        _declare_outputs(options, folder)
        folds = stored_folds(path)
        options = with_studys_options(options, settings.is_given, path)
        factors = factors or _remembered_factors(options)
        with console.muted():  # as all that is said of a single fold
            saved = read_run(next(iter(folds[0].runs.values())))
        settings, doubts = unused_options.for_a_run(settings, saved)
        predictions = of_walk_forward(folds, settings)
        title = path.resolve().name
        config = (path / "base.yaml").read_text(encoding="utf-8")
    else:
        run = find_run(path)
        folder = run.folder
        _declare_outputs(options, folder)
        options = replace(options, trials=options.trials or trials_of_sweep(run))
        saved = read_run(run)
        settings, doubts = unused_options.for_a_run(settings, saved)
        predictions = of_run(run, settings, start, saved=saved)
        title = "/".join(run.folder.resolve().parts[-2:])
        config = (run.folder / "config.yaml").read_text(encoding="utf-8")
    predictions = replace(predictions, doubts=[*predictions.doubts, *doubts])
    return judge(predictions, settings, options, factors, title=title, config=config, folder=folder)


def judge(
    predictions: Predictions,
    settings: Settings,
    options: ReportOptions,
    factors: Factors | None,
    *,
    title: str,
    config: str,
    folder: Path,
) -> Report:
    """Evaluate the predictions, and write their report into `folder` unless --output names another.

    `settings` hold the filters, and say where a rival's data is and what runs its model. `config` is the text of the
    config that the model was trained with, or empty.
    """
    # Select the samples.
    selection = select(predictions, settings, options)

    # Evaluate them.
    table = predictions.samples.table
    data_options = predictions.samples.options
    index = index_of(options, table)
    market = market_for(table, selection.frame["end_row"].to_numpy(), data_options.price_limits, index)
    model = predictions.model
    baselines: Sequence[Forecaster] = task_of(table).baselines
    if main_weighting(options, model.weighting) == OPTIMAL:
        model, baselines = with_its_scales(model, predictions, options), baselines_with_scales(predictions, options)
    has_price_filter = "min_price" in selection.filters.in_effect
    evaluation = evaluate(
        selection.frame,
        Holding(market, data_options.label_lag),
        line_up(model, baselines, selection.rivals),
        options,
        factors,
        trained_for_cost_bps=predictions.trained_for_cost_bps,
        data_doubts=[*doubts_about(table, has_price_filter), *selection.doubts],
        accepted=[*(data_options.accept or ()), *(settings.data.accept or ())],
        index=index,
    )
    rival_keys = [rival.key for rival in selection.rivals]
    sharpes = sharpes_of_sweep(predictions.runs[0]) if len(predictions.runs) == 1 else []
    figures = all_figures(evaluation, rival_keys, predictions.by_seed, sharpes)
    if predictions.folds:
        figures["folds"] = table_of_folds(predictions.folds)
    live = since_going_live(predictions, evaluation, settings, selection.notes)
    if live is not None:
        figures["live"] = live
    if options.importance:
        from stocklstm.reporting.importance import measure_importance  # it loads torch

        figures["importance"] = measure_importance(predictions, evaluation)

    # Format the tables.
    contents = compile_contents(Findings(predictions, selection, evaluation, figures))

    # Write them.
    page = render_page(contents, title, config)
    part = None if options.output else selection.part
    folder = write_report(_asked_folder(options, folder), part, contents, main_holdings(evaluation), page)
    _tell(contents, folder / PAGE)
    return Report(
        folder=folder,
        answer=asdict(contents.answer),
        notes=contents.notes,
        method=contents.method,
        tables={key: figures[key] for key in contents.tables},
        predictions=selection.frame.drop(columns="end_row").reset_index(drop=True),
        page=page,
    )


def _asked_folder(options: ReportOptions, own: Path) -> Path:
    return Path(options.output).expanduser() if options.output else own


def _declare_outputs(options: ReportOptions, own: Path) -> None:
    inputs.declare_outputs([_asked_folder(options, own) / name for name in report_files()])


def _remembered_factors(options: ReportOptions) -> Factors | None:
    """Read the factors that a study recorded. If they do not cover the test, that is a note and no error."""
    factors = read_factors(options.factors)
    return replace(factors, were_asked_for=False) if factors else None


def _tell(contents: Contents, page: Path) -> None:
    console.item("Answer", f"{contents.answer.headline} {contents.answer.detail}")
    for doubt in contents.doubts:
        console.item("Doubt", doubt)
    if contents.findings.predictions.facts["synthetic"]:
        console.item("Note", "The data is synthetic.")
    for note in contents.other_notes:
        console.item("Note", note)
    console.path_item("Report", page)
