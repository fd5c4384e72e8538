"""Get out-of-sample predictions from a run, a walk-forward or a file of scores, with the baselines' beside them."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stocklstm import console
from stocklstm.compat.upgrade import BASELINE_SAMPLES, has_weaker_baselines
from stocklstm.config.options import NETWORKS
from stocklstm.config.settings import Settings
from stocklstm.data.module import StockDataModule
from stocklstm.data.overview import data_facts
from stocklstm.data.windows.samples import Samples
from stocklstm.errors import UserError
from stocklstm.evaluation.forecasters import Model
from stocklstm.evaluation.tasks import task_of
from stocklstm.objectives import is_portfolio_loss
from stocklstm.report.baseline_windows import fitted_baselines
from stocklstm.report.out_of_sample import training_data, unseen_samples
from stocklstm.report.predictions import Predictions
from stocklstm.report.score_files import read_scores
from stocklstm.run_store.checkpoints import StoredCheckpoint, best_of
from stocklstm.run_store.folds import TEST_PREDICTIONS, Fold
from stocklstm.run_store.run import Run
from stocklstm.storage import atomic_file
from stocklstm.training.assembly import load_data
from stocklstm.training.scoring import as_frame, outcomes, scored_tables
from stocklstm.training.trained import ensemble, load_trained_data

_MODEL_COLUMNS = r"^(p_\d+|score)$"
# For a file of scores, baselines are fitted only if more periods than this, besides the two purges, come before it.
_LEAST_HISTORY = 12


def of_run(run: Run, settings: Settings, start: str | None = None, baselines: bool = True) -> Predictions:
    """`start` is the first date to score in a file that the run was not trained on."""
    summary = run.summary
    if summary["status"] != "finished":
        console.warn(f"{run.folder} has not finished; this is its best checkpoint so far.")
    with ensemble(settings, [str(run.folder)]) as (trained,):
        data = trained.data
        unseen = unseen_samples(run, trained, start)
        frame = as_frame(scored_tables([trained], unseen.end_rows))
        frame = _with_truth(frame, data.samples, unseen.end_rows)

        notes = list(unseen.notes)
        if summary.get("assumed"):
            notes.append(f"The import of these weights assumed this. {summary['assumed'][-1]}")
        baseline_samples = {}
        if baselines:
            training = training_data(trained, unseen)
            if training is None:
                path = data.options.path if unseen.has_training_rows else trained.saved.data["options"]["path"]
                notes.append(f"The training data, {path}, has changed or gone, so no baseline could learn from it.")
            forecasts = fitted_baselines(data, unseen.end_rows, training)
            frame = frame.assign(**forecasts.columns)
            baseline_samples = forecasts.samples
    return Predictions(
        frame=frame,
        samples=data.samples,
        model=_model_of(trained.saved),
        facts=_facts(data.samples, summary["data"]),
        scoring=data.scoring,
        notes=notes,
        runs=[run],
        baseline_samples=baseline_samples,
        trained_for_cost_bps=_trained_for_cost(trained.saved),
    )


def _facts(samples: Samples, of_training: dict[str, Any]) -> dict[str, Any]:
    """The facts of the file that is scored. What they say of the split still describes training."""
    if not samples.is_new_data:
        return of_training
    split = {key: of_training[key] for key in ("split", "labels", "class_shares")}
    return data_facts(samples) | split


def of_walk_forward(folds: list[Fold], settings: Settings) -> Predictions:
    """The folds' test periods, joined. The model's forecast is the average over the seeds."""
    runs = [run for fold in folds for run in fold.runs.values()]
    first_checkpoint = best_of(runs[0])
    samples = load_trained_data(settings, first_checkpoint).samples
    if samples.is_new_data:
        raise UserError(
            f"{samples.options.file_names}: not the data that the walk-forward was trained on. "
            "Give that with --data.path; `stocklstm predict` takes any."
        )
    frames = {}
    baseline_samples: Counter[str] = Counter()
    for seed in folds[0].runs:
        by_fold = [fold_predictions(fold.runs[seed], settings) for fold in folds]
        for frame in by_fold:
            baseline_samples |= Counter(frame.attrs.pop(BASELINE_SAMPLES))
        frames[seed] = pd.concat(by_fold, ignore_index=True)
    by_seed = {seed: frame.filter(regex=_MODEL_COLUMNS) for seed, frame in frames.items()}
    average = pd.DataFrame(sum(by_seed.values()) / len(by_seed))
    of_any_seed = next(iter(frames.values()))  # the samples and the baselines do not depend on the seed
    return Predictions(
        frame=of_any_seed.assign(**average),
        samples=samples,
        model=_model_of(first_checkpoint),
        facts=runs[0].summary["data"],
        scoring=runs[-1].summary["settings"]["scoring"],
        runs=runs,
        baseline_samples=dict(baseline_samples),
        trained_for_cost_bps=_trained_for_cost(first_checkpoint),
        folds=folds,
        by_seed=by_seed,
    )


def fold_predictions(run: Run, settings: Settings) -> pd.DataFrame:
    """The frame of a fold's test period. It is made once, in fp32, and kept in the run's folder."""
    path = run.folder / TEST_PREDICTIONS
    if not path.exists():
        with console.muted(keep_progress=True):
            predictions = of_run(run, settings.without(["trainer.precision"]))
        predictions.frame.attrs[BASELINE_SAMPLES] = predictions.baseline_samples
        with atomic_file(path) as file:
            predictions.frame.to_parquet(file, index=False)
    frame = pd.read_parquet(path)
    return _with_todays_baselines(frame, run, settings) if has_weaker_baselines(frame.attrs) else frame


def _with_todays_baselines(frame: pd.DataFrame, run: Run, settings: Settings) -> pd.DataFrame:
    """The model's own forecasts stay as they were stored."""
    with console.muted(keep_progress=True):
        data = load_trained_data(settings, best_of(run))
        forecasts = fitted_baselines(data, frame["end_row"].to_numpy(), training=data)
    frame = frame.assign(**forecasts.columns)
    frame.attrs[BASELINE_SAMPLES] = forecasts.samples
    return frame


def of_file(path: Path, settings: Settings) -> Predictions:
    """The baselines learn from the data before the file's first date."""
    if settings.data.path is None:
        raise UserError(f"{path}: a file of predictions needs the data that it predicts. Add --data.path=FILE.")
    if not settings.is_given("data.look_back"):  # so that a young stock's scores count too
        settings = settings.with_values({"data.look_back": 1})
    samples = load_data(settings.with_values({"data.split": "none"})).samples
    scores = read_scores(path, samples.table, samples.all_end_rows(labelled=True))
    end_rows = scores.by_end_row.index.to_numpy()

    notes = ["These scores come from a file, so nothing here can show that they were made without look-ahead."]
    left_out = scores.in_file - len(end_rows)
    if left_out > 0:
        notes.append(
            f"{left_out:,} of its {scores.in_file:,} scores are left out: they have no labelled sample in the data."
        )
    training = _split_before(end_rows, samples, settings)
    if training is None:
        notes.append("The data has too few dates before the first score for a baseline to learn from.")
        data = StockDataModule(**samples.options.as_dict() | {"scaling": "none"})
    else:
        data = training

    frame = as_frame(table for _, table in outcomes(data.load(), end_rows))
    frame = _with_truth(frame.assign(score=scores.by_end_row.to_numpy()), samples, end_rows)
    forecasts = fitted_baselines(data, end_rows, training)
    return Predictions(
        frame=frame.assign(**forecasts.columns),
        baseline_samples=forecasts.samples,
        samples=data.samples,
        model=Model.named(path.stem),
        facts=data_facts(data.samples),
        notes=notes,
    )


def _split_before(end_rows: np.ndarray, samples: Samples, settings: Settings) -> StockDataModule | None:
    """The data, split so that its test period starts with these windows. None if too few dates come before them."""
    table = samples.table
    first_day = int(table.index["day"][end_rows].min())
    purge = settings.data.label_lag + table.horizon
    if first_day <= 2 * purge + _LEAST_HISTORY:
        return None
    first_validation_day = first_day * 5 // 6
    split = {
        "data.split": "date",
        "data.val_start": str(table.calendar[first_validation_day]),
        "data.test_start": str(table.calendar[first_day]),
    }
    return load_data(settings.with_values(split))


def _with_truth(frame: pd.DataFrame, samples: Samples, end_rows: np.ndarray) -> pd.DataFrame:
    """Add the two columns that `evaluate` needs beyond those of `predict`: the label, and `end_row`."""
    columns = {task_of(samples.table).column: samples.labels[end_rows], "end_row": end_rows}
    return frame.assign(**columns)


def _model_of(checkpoint: StoredCheckpoint) -> Model:
    """Named after its network. A network of the user's own goes by its class's name."""
    network = checkpoint.options["model.network"]
    class_name = network.replace(":", ".").rpartition(".")[2]
    is_for_portfolio = is_portfolio_loss(checkpoint.options["model.loss"])
    return Model.named(NETWORKS.get(network) or class_name, predicts_target=not is_for_portfolio)


def _trained_for_cost(checkpoint: StoredCheckpoint) -> float | None:
    return checkpoint.options["model.cost_bps"] if is_portfolio_loss(checkpoint.options["model.loss"]) else None
