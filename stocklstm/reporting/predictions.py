"""Get out-of-sample predictions from a run or a walk-forward, with the baselines' beside them."""

from collections import Counter
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.common.threads import in_background
from stocklstm.config.options import NETWORKS
from stocklstm.config.options.model import is_portfolio_loss, own_weighting, trained_for_cost_bps
from stocklstm.config.settings import Settings
from stocklstm.data.overview import data_facts, reading_note, short_history_warning, tell_of_scored_data
from stocklstm.data.windows.panel import panel_array
from stocklstm.data.windows.samples import Samples
from stocklstm.evaluation.forecasters import Forecaster, Model
from stocklstm.evaluation.tasks import task_of
from stocklstm.reporting.filters import without_filters
from stocklstm.reporting.kept_baselines import baselines_for, hash_of_baselines
from stocklstm.reporting.kept_predictions import NETWORK_CODE, KeptPredictions, code_of_network
from stocklstm.reporting.out_of_sample import is_training_file, training_samples, unseen_dates, what_has_changed
from stocklstm.runs.checkpoints import StoredCheckpoint, best_of
from stocklstm.runs.folds import Fold, name_of_trial
from stocklstm.runs.run import Run
from stocklstm.trading.policies import OPTIMAL
from stocklstm.training.forecast_scale import validation_rows
from stocklstm.training.inheritance import samples_to_score

_MODEL_COLUMNS = r"^(p_\d+|score)$"
# Attributes of a kept frame.
_SCORING = "scoring"
_HAS_EVERY_WINDOW = "has_every_window"  # those without a label too. Where it is not set, the rows are checked.
_BASELINES = "baselines"  # the hash of the code that made them
_BASELINE_SAMPLES = "baseline_samples"


@dataclass(frozen=True)
class Predictions:
    """Out-of-sample predictions with the baselines' beside them, from a run, a walk-forward or a file."""

    frame: pd.DataFrame  # as `evaluate` takes it
    samples: Samples
    settings: Settings  # those by which they were scored
    model: Forecaster
    facts: dict[str, Any]  # the `data` of a run's summary
    scoring: str | None = None  # "exact" or "shared"; None for a file
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # they stand below the answer
    runs: list[Run] = field(default_factory=list)
    baseline_samples: dict[str, int] = field(default_factory=dict)  # by name; in a walk-forward, the most of any fold
    trained_for_cost_bps: float | None = None  # of a model whose loss was a portfolio's Sharpe ratio
    is_of_other_data: bool = False  # of a run that has a test period of its own
    # Only for a walk-forward.
    folds: list[Fold] = field(default_factory=list)
    by_seed: dict[int, pd.DataFrame] = field(default_factory=dict)  # the model's columns, row by row as in `frame`


def read_run(run: Run) -> StoredCheckpoint:
    """Read a run's best checkpoint without its weights, which needs no torch."""
    return best_of(run, with_weights=False)


def of_run(
    run: Run,
    settings: Settings,
    start: str | None = None,
    *,
    saved: StoredCheckpoint | None = None,
    baselines: bool = True,
    is_fold: bool = False,
) -> Predictions:
    """Return a run's predictions for the dates that it has not seen, and keep them in its folder.

    `start` is the first date to score in a file that the run was not trained on. `saved` is what `read_run` gave, if
    the caller has called it.
    """
    # Read the run and its samples.
    summary = run.summary
    saved = saved or read_run(run)
    settings = without_filters(settings, saved)
    samples = samples_to_score(settings, saved)
    if is_fold and samples.is_new_data:
        raise UserError(
            f"Not the data that the walk-forward was trained on: {what_has_changed(samples, saved)}. "
            "Give that data with --data.path, and no other way to read it; `stocklstm predict` takes any."
        )

    # Choose the unseen dates.
    is_own_file = is_training_file(samples, summary["data"])
    first, last, notes = unseen_dates(run, saved, samples, is_own_file, start)
    tell_of_scored_data(samples, saved.fitted)
    on_reading = reading_note(samples, saved.fitted)
    if on_reading:
        notes.insert(0, on_reading)
    if summary.get("assumed"):
        notes.append(f"The import of these weights assumed this. {summary['assumed'][-1]}")

    # Score them, or take the kept predictions.
    has_ended = is_fold or summary["status"] == "finished"
    kept = KeptPredictions.of(run, saved, samples, settings, None if is_own_file else start, has_ended)
    stored = kept.read()
    if stored is not None and not stored.attrs.get(_HAS_EVERY_WINDOW):
        stored = stored if np.array_equal(stored["end_row"], samples.judged_rows(first, last)) else None
    if stored is None:
        frame = scored(settings, saved, samples, samples.judged_rows(first, last))
    else:
        frame = stored
        console.say(f"No model is run, since its predictions are in {kept.path}.")

    # Add the baselines, unless today's code made those that were kept.
    if baselines and frame.attrs.get(_BASELINES) != hash_of_baselines():
        asked = settings["weighting"] if settings.is_given("weighting") else own_weighting(saved.options)
        frame = _with_baselines(frame, samples, saved, summary["data"], notes, with_validation=asked == OPTIMAL)
    if frame is not stored:
        kept.write(frame)

    doubts = [] if has_ended else [f"{run.folder} has not finished; this is its best checkpoint so far."]
    first_day = int(samples.table.index["day"][frame["end_row"].to_numpy()].min())
    if not is_own_file and (short_history := short_history_warning(samples, saved.fitted, first_day)):
        doubts.append(short_history)

    attributes = frame.attrs
    frame.attrs = {}  # pandas would copy them in every operation
    scoring = attributes[_SCORING]
    if scoring != samples.options.scoring:
        notes.append("data.scoring is shared, but a model trained on exact windows is scored on exact windows.")
    return Predictions(
        frame=frame,
        samples=samples,
        settings=settings,
        model=_model_of(saved, name_of_trial(run)),
        facts=_facts(samples, summary["data"]),
        scoring=scoring,
        notes=notes,
        doubts=doubts,
        runs=[run],
        baseline_samples=attributes.get(_BASELINE_SAMPLES, {}),
        trained_for_cost_bps=trained_for_cost_bps(saved.options),
        is_of_other_data=not is_own_file and bool(saved.fitted.dates["test_start"]),
    )


def of_fold(run: Run, settings: Settings) -> Predictions:
    """Return one walk-forward run's test predictions, without printing."""
    with console.muted(keep_progress=True):
        return of_run(run, settings, is_fold=True)


def of_walk_forward(folds: list[Fold], settings: Settings) -> Predictions:
    """Join the predictions for the folds' test periods. The model's forecast is the average over the seeds."""
    runs = [run for fold in folds for run in fold.runs.values()]
    baseline_samples: Counter[str] = Counter()
    notes = []
    by_seed = {}
    for seed in folds[0].runs:
        frames = []
        for fold in folds:
            last = of_fold(fold.runs[seed], settings)
            baseline_samples |= Counter(last.baseline_samples)
            frames.append(last.frame)
            notes += last.notes
        frame = pd.concat(frames, ignore_index=True)
        by_seed[seed] = frame.filter(regex=_MODEL_COLUMNS)
    # All seeds read one table with one split, so they have the same samples in the same order, and the same baselines.
    average = pd.DataFrame(sum(by_seed.values()) / len(by_seed))
    return Predictions(
        frame=frame.assign(**average),
        samples=last.samples,
        settings=last.settings,
        model=last.model,
        facts=runs[0].summary["data"],
        scoring=last.scoring,
        notes=list(dict.fromkeys(notes)),
        runs=runs,
        baseline_samples=dict(baseline_samples),
        trained_for_cost_bps=last.trained_for_cost_bps,
        folds=folds,
        by_seed=by_seed,
    )


def table_of_folds(folds: list[Fold]) -> pd.DataFrame:
    """Return the dates and the validation loss of each of a walk-forward's runs."""
    table = pd.DataFrame(
        {"fold": number, "seed": seed, **fold.dates, "val_loss": run.summary["best"]["val_loss"]}
        for number, fold in enumerate(folds)
        for seed, run in fold.runs.items()
    )
    return table.astype({"val_loss": float})  # it is None for a run that was never validated


def with_truth(frame: pd.DataFrame, samples: Samples, end_rows: np.ndarray) -> pd.DataFrame:
    """Add the two columns that `evaluate` needs beyond those of `predict`: the label, and `end_row`."""
    columns = {task_of(samples.table).column: samples.labels[end_rows], "end_row": end_rows}
    return frame.assign(**columns)


def scored(settings: Settings, saved: StoredCheckpoint, samples: Samples, end_rows: np.ndarray) -> pd.DataFrame:
    """Return the model's predictions for these windows, as `evaluate` takes them."""
    # Loading torch takes seconds of one core. Meanwhile the other scales the features, as scoring needs them.
    trained = in_background(lambda: import_module("stocklstm.training.trained"))
    panel_array(samples.table, samples.fitted.scaler)
    samples.labels  # noqa: B018, since it ranks them on first use
    frame, scoring = trained.result().score_windows(settings, saved.path, samples, end_rows)
    frame = with_truth(frame, samples, end_rows)
    frame.attrs[_SCORING] = scoring
    frame.attrs[_HAS_EVERY_WINDOW] = True
    frame.attrs[NETWORK_CODE] = code_of_network(saved)
    return frame


def _with_baselines(
    frame: pd.DataFrame,
    samples: Samples,
    saved: StoredCheckpoint,
    trained_on: dict[str, Any],
    notes: list[str],
    with_validation: bool,
) -> pd.DataFrame:
    """Add the baselines' forecasts, in place of any that the frame has. The model's own stay as they are."""
    is_own_file = is_training_file(samples, trained_on)
    training = training_samples(samples, saved, trained_on)
    sets_of_rows = [frame["end_row"].to_numpy()]
    if with_validation and training is samples and samples.counts["val"]:  # their scales then need no second fit
        sets_of_rows.append(validation_rows(samples))
    (columns, learnt_from), *_ = baselines_for(samples, sets_of_rows, training)
    frame = frame.assign(**columns)
    frame.attrs[_BASELINE_SAMPLES] = learnt_from
    if training is None:  # it may be back for the next report
        path = samples.options.path if is_own_file else saved.data["options"]["path"]
        notes.append(f"The training data, {path}, has changed or gone, so no baseline could learn from it.")
    else:
        frame.attrs[_BASELINES] = hash_of_baselines()
    return frame


def _facts(samples: Samples, of_training: dict[str, Any]) -> dict[str, Any]:
    """Return the facts of the file that is scored. What they say of the split still describes training."""
    if samples.is_reread:
        return data_facts(samples)
    if not samples.is_new_data:
        return of_training
    split = {key: of_training[key] for key in ("split", "labels", "class_shares")}
    return data_facts(samples) | split


def _model_of(checkpoint: StoredCheckpoint, trial: str | None) -> Model:
    """Return the forecaster, named after its network or the user's class, and after what sets a sweep's trial apart."""
    network = checkpoint.options["model.network"]
    class_name = network.replace(":", ".").rpartition(".")[2]
    is_for_portfolio = is_portfolio_loss(checkpoint.options["model.loss"])
    name = NETWORKS.get(network) or class_name
    return Model.named(f"{name} ({trial})" if trial else name, not is_for_portfolio, own_weighting(checkpoint.options))
