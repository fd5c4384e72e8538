"""What a model must beat, computed for the very same samples."""

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

from stocklstm.data.external_sort import first_rows
from stocklstm.data.module import StockDataModule
from stocklstm.data.table import Table

LOGISTIC_SAMPLES = 300_000
REVERSAL_DAYS = 5
MOMENTUM_DAYS, MOMENTUM_SKIP = 250, 21


def baseline_columns(data: StockDataModule, ends: np.ndarray) -> dict[str, np.ndarray]:
    samples, classes = data.samples, data.num_classes
    training = samples.ends("train")
    prior = np.bincount(samples.labels[training], minlength=classes) / len(training)
    training = training[:: -(-len(training) // LOGISTIC_SAMPLES)]
    panel = data.windows(torch.device("cpu"), torch.float32).panel
    model = LogisticRegression(panel[training], torch.from_numpy(samples.labels[training]).long(), classes)
    logistic = np.concatenate(
        [model.probabilities(panel[part]) for part in np.array_split(ends, len(ends) // 100_000 + 1)]
    )
    columns = {f"prior_{i}": np.full(len(ends), share, np.float32) for i, share in enumerate(prior)}
    columns |= {f"logistic_{i}": logistic[:, i] for i in range(classes)}
    return columns | past_return_signals(samples.table, ends)


class LogisticRegression:
    """Multinomial, on the window's last day. Standardised, with scikit-learn's default penalty (C = 1)."""

    def __init__(self, x: torch.Tensor, y: torch.Tensor, classes: int) -> None:
        self._mean = x.mean(dim=0, dtype=torch.float64)
        x = x - self._mean
        covariance = x.T @ x / len(x)
        scale = covariance.diagonal().sqrt().clamp(min=1e-12)
        # Features are close copies of each other. Searching in decorrelated ones finds the same optimum far sooner.
        variances, directions = torch.linalg.eigh(covariance / scale.outer(scale))
        whitening = (directions / (variances.clamp(min=0) + classes / len(x)).sqrt()).T
        searched = torch.zeros(classes, x.shape[1], dtype=x.dtype, requires_grad=True)
        self._bias = torch.zeros(classes, 1, dtype=x.dtype, requires_grad=True)
        optimizer = torch.optim.LBFGS([searched, self._bias], max_iter=200, line_search_fn="strong_wolfe")

        def loss() -> torch.Tensor:
            optimizer.zero_grad()
            weight = searched @ whitening
            value = functional.cross_entropy(torch.addmm(self._bias, weight / scale, x.T)[None], y[None])
            value = value + weight.square().sum() / (2 * len(x))
            value.backward()
            return value.detach()

        optimizer.step(loss)
        self._weight = searched.detach() @ whitening / scale

    @torch.no_grad()
    def probabilities(self, x: torch.Tensor) -> np.ndarray:
        return torch.addmm(self._bias, self._weight, (x - self._mean).T).softmax(dim=0).T.float().numpy()


def past_return_signals(table: Table, ends: np.ndarray) -> dict[str, np.ndarray]:
    """Reversal and momentum, from the returns known on each window's last day. Nothing if the table has none."""
    if "forward_return" not in table.columns:
        return {}
    daily = "eligible" in table.columns  # a price file; in a feature file `ret` could be anything
    column, span = ("ret", 1) if daily else ("forward_return", table.horizon)
    parts = []
    for rows, piece in table.pieces([column]):
        stock = table.stock_of(np.arange(rows.start, rows.stop))
        row, first = np.arange(len(stock)), first_rows(stock)
        # A forward return from `span` rows back has just ended, so it is known.
        realised = piece[column].to_pandas().astype(np.float64).groupby(stock).shift(0 if daily else span).fillna(0)
        steps: pd.Series = np.log1p(realised.clip(lower=-0.9999))
        level = steps.groupby(stock).cumsum().to_numpy() / span
        week_ago, month_ago, year_ago = (
            level[np.maximum(row - days, first)] for days in (REVERSAL_DAYS, MOMENTUM_SKIP, MOMENTUM_DAYS)
        )
        reversal = week_ago - level if daily else -steps.to_numpy()
        here = ends[slice(*np.searchsorted(ends, [rows.start, rows.stop]))] - rows.start
        parts.append(np.array([reversal[here], (month_ago - year_ago)[here]], np.float32))
    return dict(zip(("reversal", "momentum"), np.concatenate(parts, axis=1), strict=True))
