"""Get out-of-sample predictions from a run or a walk-forward, with the baselines' beside them."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from stocklstm import console
from stocklstm.config.options import NETWORKS
from stocklstm.config.settings import Settings
from stocklstm.data.outcomes import as_frame
from stocklstm.data.overview import data_facts, tell_of_scored_data
from stocklstm.data.windows.samples import Samples
from stocklstm.errors import UserError
from stocklstm.evaluation.forecasters import Model
from stocklstm.objectives import is_portfolio_loss
from stocklstm.report.filters import without_filters
from stocklstm.report.kept_baselines import baselines_for, hash_of_baselines
from stocklstm.report.kept_predictions import KeptPredictions
from stocklstm.report.out_of_sample import Unseen, training_samples, unseen_samples, what_has_changed
from stocklstm.report.predictions import Predictions, with_truth
from stocklstm.run_store.checkpoints import StoredCheckpoint, best_of
from stocklstm.run_store.folds import Fold
from stocklstm.run_store.run import Run
from stocklstm.training.inheritance import samples_to_score

_MODEL_COLUMNS = r"^(p_\d+|score)$"
# Attributes of a kept frame.
_SCORING = "scoring"
_BASELINES = "baselines"  # the hash of the code that made them
_BASELINE_SAMPLES = "baseline_samples"


def of_run(
    run: Run, settings: Settings, start: str | None = None, baselines: bool = True, is_fold: bool = False
) -> Predictions:
    """`start` is the first date to score in a file that the run was not trained on."""
    summary = run.summary
    is_finished = summary["status"] == "finished"
    if not is_finished:
        console.warn(f"{run.folder} has not finished; this is its best checkpoint so far.")
    saved = best_of(run, with_weights=False)
    settings = without_filters(settings, saved)
    samples = samples_to_score(settings, saved)
    if is_fold and samples.is_new_data:
        raise UserError(
            f"Not the data that the walk-forward was trained on: {what_has_changed(samples, saved)}. "
            "Give that data with --data.path, and no other way to read it; `stocklstm predict` takes any."
        )
    unseen = unseen_samples(run, saved, samples, start)
    notes = list(unseen.notes)
    if summary.get("assumed"):
        notes.append(f"The import of these weights assumed this. {summary['assumed'][-1]}")

    kept = KeptPredictions.of(run, saved, samples, settings, unseen.start, has_ended=is_finished or is_fold)
    stored = kept.read()
    frame: pd.DataFrame = _scored(run, settings, unseen.end_rows()) if stored is None else stored
    if stored is not None:  # as scoring would have done
        tell_of_scored_data(samples, saved.fitted)
        console.say(f"No model is run, since its predictions are in {kept.path}.")
    if baselines and frame.attrs.get(_BASELINES) != hash_of_baselines():
        frame = _with_baselines(frame, samples, saved, unseen, notes)
    if frame is not stored:
        kept.write(frame)

    attributes = frame.attrs
    frame.attrs = {}  # pandas would copy them in every operation
    scoring = attributes.get(_SCORING, samples.options.scoring)
    if scoring != samples.options.scoring:
        notes.append("data.scoring is shared, but a model trained on exact windows is scored on exact windows.")
    return Predictions(
        frame=frame,
        samples=samples,
        settings=settings,
        model=_model_of(saved),
        facts=_facts(samples, summary["data"]),
        scoring=scoring,
        notes=notes,
        runs=[run],
        baseline_samples=attributes.get(_BASELINE_SAMPLES, {}),
        trained_for_cost_bps=_trained_for_cost(saved),
        is_of_other_data=not unseen.has_training_rows and bool(saved.fitted.dates["test_start"]),
    )


def of_fold(run: Run, settings: Settings) -> Predictions:
    with console.muted(keep_progress=True):
        return of_run(run, settings, is_fold=True)


def of_walk_forward(folds: list[Fold], settings: Settings) -> Predictions:
    """The folds' test periods, joined. The model's forecast is the average over the seeds."""
    runs = [run for fold in folds for run in fold.runs.values()]
    baseline_samples: Counter[str] = Counter()
    by_seed = {}
    for seed in folds[0].runs:
        frames = []
        for fold in folds:
            last = of_fold(fold.runs[seed], settings)
            baseline_samples |= Counter(last.baseline_samples)
            frames.append(last.frame)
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
        notes=last.notes,
        runs=runs,
        baseline_samples=dict(baseline_samples),
        trained_for_cost_bps=last.trained_for_cost_bps,
        folds=folds,
        by_seed=by_seed,
    )


def _scored(run: Run, settings: Settings, end_rows: np.ndarray) -> pd.DataFrame:
    # Imported here, since they load torch.
    from stocklstm.training.scoring import scored_tables
    from stocklstm.training.trained import ensemble

    with ensemble(settings, [str(run.folder)]) as (trained,):
        frame = as_frame(scored.table for scored in scored_tables([trained], [end_rows]))
        frame = with_truth(frame, trained.data.samples, end_rows)
        frame.attrs[_SCORING] = trained.data.scoring
    return frame


def _with_baselines(
    frame: pd.DataFrame, samples: Samples, saved: StoredCheckpoint, unseen: Unseen, notes: list[str]
) -> pd.DataFrame:
    """Today's, in place of any that an earlier release stored. The model's own forecasts stay as they are."""
    training = training_samples(samples, saved, unseen)
    forecasts = baselines_for(samples, frame["end_row"].to_numpy(), training)
    frame = frame.assign(**forecasts.columns)
    frame.attrs[_BASELINE_SAMPLES] = forecasts.samples
    if training is None:  # it may be back for the next report
        path = samples.options.path if unseen.has_training_rows else saved.data["options"]["path"]
        notes.append(f"The training data, {path}, has changed or gone, so no baseline could learn from it.")
    else:
        frame.attrs[_BASELINES] = hash_of_baselines()
    return frame


def _facts(samples: Samples, of_training: dict[str, Any]) -> dict[str, Any]:
    """The facts of the file that is scored. What they say of the split still describes training."""
    if not samples.is_new_data:
        return of_training
    split = {key: of_training[key] for key in ("split", "labels", "class_shares")}
    return data_facts(samples) | split


def _model_of(checkpoint: StoredCheckpoint) -> Model:
    """Named after its network. A network of the user's own goes by its class's name."""
    network = checkpoint.options["model.network"]
    class_name = network.replace(":", ".").rpartition(".")[2]
    is_for_portfolio = is_portfolio_loss(checkpoint.options["model.loss"])
    return Model.named(NETWORKS.get(network) or class_name, predicts_target=not is_for_portfolio)


def _trained_for_cost(checkpoint: StoredCheckpoint) -> float | None:
    return checkpoint.options["model.cost_bps"] if is_portfolio_loss(checkpoint.options["model.loss"]) else None
