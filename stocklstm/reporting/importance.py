"""Measure how much the loss rises, and the rank IC falls, when one feature is shuffled among a date's stocks."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from stocklstm.common import console
from stocklstm.data.batches.batch import Batch
from stocklstm.data.module import StockDataModule
from stocklstm.evaluation.evaluate import Evaluation
from stocklstm.evaluation.ranking import rank_ics
from stocklstm.ingest.table import Table
from stocklstm.model.module import StockLSTM
from stocklstm.model.objectives import ScoredBatch
from stocklstm.reporting.predictions import Predictions
from stocklstm.runs.run import Run
from stocklstm.trading.cross_sections import CrossSections
from stocklstm.training.trained import Trained, ensemble

# For each feature, the networks of all runs together read about this many values, a day counting as its features
# plus `_WORK_IN_NETWORK`. A wider day takes longer to read, so fewer are read.
# The time then grows only as the features do.
VALUES_READ = 16_000_000
_WORK_IN_NETWORK = 8
_USUAL_FEATURES = 36
_LEAST_SAMPLES = 5000
_LEAST_STOCKS = 30  # for a rank IC. Below that, dates are left out instead.
_DAYS_IN_STRETCH = 84


def measure_importance(predictions: Predictions, evaluation: Evaluation) -> pd.DataFrame:
    """Return each feature's mean `loss_increase` and `rank_ic_fall`, the most important first.

    They are measured on some of the samples that were judged, whose number is the table's attribute `samples`. Each run
    of a walk-forward is measured on its own test period.
    """
    frame = evaluation.frame[evaluation.has_label]
    outcome = pd.Series(evaluation.outcome.values[evaluation.has_label], frame["end_row"].to_numpy())
    increases = []
    falls = []
    samples = 0
    for run, end_rows in _end_rows_by_run(predictions, frame).items():
        if len(end_rows) == 0:  # --start or --end has cut its period off
            continue
        random = np.random.default_rng(0)
        with ensemble(predictions.settings, [str(run.folder)]) as (trained,):
            most_days = VALUES_READ / (trained.data.num_features + _WORK_IN_NETWORK) / len(predictions.runs)
            end_rows = _some_samples(trained.data, np.sort(end_rows), most_days, random)
            losses, scores = _passes(trained, end_rows, random)
        features = trained.data.samples.features
        increases.append(pd.Series(losses[1:] - losses[0], features))
        by_date = _falls_by_date(scores, predictions.samples.table.index["day"][end_rows], outcome[end_rows])
        falls.append(by_date.set_axis(features, axis=1))
        samples += len(end_rows)

    increase = (pd.concat(increases, axis=1).sum(axis=1) / samples).sort_values(ascending=False)
    table = increase.rename_axis("feature").reset_index(name="loss_increase")
    table["rank_ic_fall"] = pd.concat(falls).mean()[increase.index].to_numpy()
    table.attrs["samples"] = samples
    return table


def _end_rows_by_run(predictions: Predictions, frame: pd.DataFrame) -> dict[Run, np.ndarray]:
    if not predictions.folds:
        return {predictions.runs[0]: frame["end_row"].to_numpy()}
    by_run = {}
    for fold in predictions.folds:
        is_in_fold = frame["date"].between(fold.dates["test_start"], fold.dates["test_end"])
        for run in fold.runs.values():
            by_run[run] = frame["end_row"][is_in_fold].to_numpy()
    return by_run


def _some_samples(
    data: StockDataModule, end_rows: np.ndarray, most_days: float, random: np.random.Generator
) -> np.ndarray:
    """Choose as many windows as the network can score by reading `most_days` days.

    Whole stocks and stretches of dates are taken, since neighbouring windows share their days and so come cheaper.
    """
    table = data.samples.table
    days_for_each_sample = 1 + (data.options.look_back - 1) / data.scored_per_sequence
    # A test too small for that limit is thinned for many features too.
    in_proportion = len(end_rows) * (_USUAL_FEATURES + _WORK_IN_NETWORK) / (data.num_features + _WORK_IN_NETWORK)
    wanted = min(most_days / days_for_each_sample, max(in_proportion, _LEAST_SAMPLES))
    stocks_on_date = len(end_rows) / len(np.unique(table.index["day"][end_rows]))
    share_of_stocks = max(wanted / len(end_rows), _LEAST_STOCKS / stocks_on_date)
    end_rows = end_rows[_in_random_groups(table.stock_of(end_rows), share_of_stocks, random)]
    stretch = table.index["day"][end_rows] // min(_DAYS_IN_STRETCH, 2 * data.scored_per_sequence)
    return end_rows[_in_random_groups(stretch, wanted / len(end_rows), random)]


def _in_random_groups(group: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    """Pick about this share of the samples, in whole groups."""
    places = random.permutation(group.max() + 1)[group]  # in a random order of the groups
    return places <= np.quantile(places, min(share, 1))


@torch.inference_mode()
def _passes(trained: Trained, end_rows: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Score the windows as they are, and then with each feature shuffled.

    Returns the losses, summed over the samples, as [passes], and the scores as [passes, samples].
    """
    data = trained.data
    table = data.samples.table
    device = trained.placement.device
    model = trained.model.to(device).eval()
    last_day = int(table.index["day"][end_rows].max())
    partners = torch.from_numpy(_partners(table, last_day, random))
    source = data.windows(torch.device("cpu"), torch.float32)
    plan = data.scoring_plan(end_rows, model.micro_batch_size or 1024)

    losses = np.zeros(1 + data.num_features)
    scores = np.full((len(losses), len(end_rows)), np.nan, np.float32)
    with console.progress("Shuffling features", len(plan.starts) * data.num_features, " passes") as bar:
        for batch in source.batches(plan):
            first_rows = batch.first - (data.options.look_back - 1)
            rows = (first_rows + torch.arange(len(batch.x))[:, None]).clamp(max=table.rows - 1)  # [days, sequences]
            of_partners = source.panel[partners[rows]].to(device)  # [days, sequences, features]
            places = np.searchsorted(end_rows, batch.end_rows[batch.is_labelled()].numpy())
            batch = batch.to(device)
            loss, scores[0, places] = _loss_and_scores(model, batch)
            losses[0] += loss
            for feature in range(data.num_features):
                own = batch.x[..., feature].clone()  # one column is swapped, since a copy of all would take longer
                batch.x[..., feature] = of_partners[..., feature]
                loss, scores[1 + feature, places] = _loss_and_scores(model, batch)
                losses[1 + feature] += loss
                batch.x[..., feature] = own
                bar.update()
    return losses, scores


def _loss_and_scores(model: StockLSTM, batch: Batch) -> tuple[float, np.ndarray]:
    """Return a batch's summed loss and its scores.

    A portfolio's loss is no sum over samples, so how well the scores go with their labels stands in for it.
    """
    objective: Any = model.objective
    scored = ScoredBatch(model(batch.x, len(batch.y)).float(), batch)
    is_labelled = batch.is_labelled()
    scores = objective.columns(objective.predictions(scored.flat_outputs))["score"].view(batch.y.shape)[is_labelled]
    if objective.is_for_portfolio:
        middle_class = (model.hparams["num_classes"] - 1) / 2  # 0 for a number
        loss = -(scores * (batch.y[is_labelled] - middle_class)).sum()
    else:
        loss = objective.summed_loss(scored)
    return float(loss), scores.cpu().numpy()


def _falls_by_date(scores: np.ndarray, day: np.ndarray, outcome: pd.Series) -> pd.DataFrame:
    """Return each date's fall in rank IC, with a column for each feature.

    Scores that are all equal rank as chance does.
    """
    sections = CrossSections(pd.Series(day))
    ranked_outcome = sections.rank(outcome)
    unshuffled, *shuffled = [rank_ics(sections.rank(each), ranked_outcome) for each in scores]
    return pd.concat([unshuffled - each.fillna(0) for each in shuffled], axis=1)


def _partners(table: Table, last_day: int, random: np.random.Generator) -> np.ndarray:
    """Pair each row up to that day with a random row of its date. Eligible rows are paired only with each other."""
    rows = np.flatnonzero(table.index["day"] <= last_day)
    group = 2 * table.index["day"][rows] + table.index["eligible"][rows]  # one number for both
    shuffle = random.permutation(len(rows))
    # Both list the rows group by group: one in the table's order within a group, and the other in a random order.
    in_order = rows[group.argsort(kind="stable")]
    shuffled = rows[shuffle[group[shuffle].argsort(kind="stable")]]
    partners = np.arange(table.rows)
    partners[in_order] = shuffled
    return partners
