"""How much the loss rises when one feature is shuffled among a date's stocks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from stocklstm import console
from stocklstm.config.settings import Settings
from stocklstm.data.batches.batch import Batch
from stocklstm.data.module import StockDataModule
from stocklstm.data.table import Table
from stocklstm.model.module import StockLSTM
from stocklstm.report.predictions import Importance, Predictions
from stocklstm.run_store.run import Run
from stocklstm.training.trained import Trained, ensemble

# For each feature, the networks of all runs together read about this many days. It bounds the time taken.
DAYS_READ = 400_000


def measure_importance(predictions: Predictions, frame: pd.DataFrame, settings: Settings) -> Importance:
    """On some of the samples in `frame`. Each run of a walk-forward is measured on its own test period."""
    share_of_each_run = 1 / len(predictions.runs)
    sums = []
    samples = 0
    for run, end_rows in _end_rows_by_run(predictions, frame).items():
        if len(end_rows) == 0:  # --start or --end has cut its period off
            continue
        random = np.random.default_rng(0)
        with ensemble(settings, [str(run.folder)]) as (trained,):
            chosen = _some_stocks(trained.data, np.sort(end_rows), share_of_each_run * DAYS_READ, random)
            sums.append(_summed_increases(trained, chosen, random))
        samples += len(chosen)
    return Importance(pd.concat(sums, axis=1).sum(axis=1) / samples, samples)


def _end_rows_by_run(predictions: Predictions, frame: pd.DataFrame) -> dict[Run, np.ndarray]:
    if not predictions.folds:
        return {predictions.runs[0]: frame["end_row"].to_numpy()}
    by_run = {}
    for fold in predictions.folds:
        is_in_fold = frame["date"].between(fold.dates["test_start"], fold.dates["test_end"])
        for run in fold.runs.values():
            by_run[run] = frame["end_row"][is_in_fold].to_numpy()
    return by_run


def _some_stocks(
    data: StockDataModule, end_rows: np.ndarray, most_days: float, random: np.random.Generator
) -> np.ndarray:
    """The windows of random stocks, as many as the network can score by reading `most_days` days.

    Whole stocks are taken, since neighbouring windows share their days and so come cheaper.
    """
    table = data.samples.table
    days_for_each_sample = 1 + (data.options.look_back - 1) / data.scored_per_sequence
    share = min(1, most_days / days_for_each_sample / len(end_rows))
    place_of_stock = random.permutation(len(table.ids))  # in a random order of the stocks
    places = place_of_stock[table.stock_of(end_rows)]
    return end_rows[places <= np.quantile(places, share)]


@torch.inference_mode()
def _summed_increases(trained: Trained, end_rows: np.ndarray, random: np.random.Generator) -> pd.Series:
    """By feature, the rise in the loss, summed over these windows."""
    data = trained.data
    table = data.samples.table
    device = trained.placement.device
    model = trained.model.to(device).eval()
    last_day = int(table.index["day"][end_rows].max())
    partners = torch.from_numpy(_partners(table, last_day, random))
    source = data.windows(torch.device("cpu"), torch.float32)
    plan = data.scoring_plan(end_rows, model.micro_batch_size or 1024)

    increases = np.zeros(data.num_features)
    for batch in console.progress("Permuting features", len(plan.starts), " batches", iterable=source.batches(plan)):
        first_rows = batch.first - (data.options.look_back - 1)
        rows = (first_rows + torch.arange(len(batch.x))[:, None]).clamp(max=table.rows - 1)  # [days, sequences]
        of_partners = source.panel[partners[rows]].to(device)  # [days, sequences, features]
        batch = batch.to(device)
        loss = _summed_loss(model, batch)
        for feature in range(data.num_features):
            x = batch.x.clone()
            x[..., feature] = of_partners[..., feature]
            increases[feature] += _summed_loss(model, replace(batch, x=x)) - loss
    return pd.Series(increases, data.samples.features)


def _summed_loss(model: StockLSTM, batch: Batch) -> float:
    """A portfolio's loss is no sum over samples, so how well the scores go with their labels stands in for it."""
    if not model.objective.is_for_portfolio:
        return float(model.summed_loss(batch))
    middle_class = (model.hparams["num_classes"] - 1) / 2  # 0 for a number
    products = model.ranking_scores(batch) * (batch.y - middle_class)
    return -float(products[batch.is_labelled()].sum())


def _partners(table: Table, last_day: int, random: np.random.Generator) -> np.ndarray:
    """For each row up to that day, a random row of the same date. Eligible rows are paired only with each other."""
    rows = np.flatnonzero(table.index["day"] <= last_day)
    group = 2 * table.index["day"][rows] + table.index["eligible"][rows]  # one number for both
    shuffle = random.permutation(len(rows))
    # Both list the rows group by group: one in the table's order within a group, and the other in a random order.
    in_order = rows[group.argsort(kind="stable")]
    shuffled = rows[shuffle[group[shuffle].argsort(kind="stable")]]
    partners = np.arange(table.rows)
    partners[in_order] = shuffled
    return partners
