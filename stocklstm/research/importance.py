"""How much the loss rises when one feature is shuffled among a date's stocks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from stocklstm import console
from stocklstm.data.table import Table
from stocklstm.training.trained import Trained

DAYS_READ = 400_000  # by the network, for each feature. It bounds the time that this takes.


@torch.inference_mode()
def loss_increases(trained: Trained, end_rows: np.ndarray, share: float) -> tuple[pd.Series, int]:
    """By feature, summed over the samples, and their number. It takes random stocks, up to `share` of the bound."""
    data, random, device = trained.data, np.random.default_rng(0), trained.placement.device
    table, look_back, model = data.samples.table, data.options.look_back, trained.model.to(device).eval()
    days_for_each = 1 + (look_back - 1) / data.scored_per_sequence
    turns = random.permutation(len(table.ids))[table.stock_of(end_rows)]
    end_rows = end_rows[turns <= np.quantile(turns, min(1, share * DAYS_READ / days_for_each / len(turns)))]
    partners = torch.from_numpy(_partners(table, int(table.index["day"][end_rows].max()), random))
    source, increases = data.windows(torch.device("cpu"), torch.float32), np.zeros(data.num_features)
    plan = data.scoring_plan(end_rows, model.micro_batch_size or 1024)
    for batch in console.progress("Permuting features", len(plan.starts), " batches", iterable=source.batches(plan)):
        rows = (batch.first + torch.arange(len(batch.x))[:, None] - look_back + 1).clamp(max=table.rows - 1)
        others, batch = source.panel[partners[rows]].to(device), batch.to(device)
        before = float(model.summed_loss(batch))
        for feature in range(len(increases)):
            x = batch.x.clone()
            x[..., feature] = others[..., feature]
            increases[feature] += float(model.summed_loss(replace(batch, x=x))) - before
    return pd.Series(increases, data.samples.features), len(end_rows)


def _partners(table: Table, last_day: int, random: np.random.Generator) -> np.ndarray:
    """For each row, a random row of the same date that is as eligible as it is."""
    partners, rows = np.arange(table.rows), np.flatnonzero(table.index["day"] <= last_day)
    group, shuffle = 2 * table.index["day"][rows] + table.index["eligible"][rows], random.permutation(len(rows))
    partners[rows[group.argsort(kind="stable")]] = rows[shuffle[group[shuffle].argsort(kind="stable")]]
    return partners
