"""The model and what it must beat, as the report sees them. To add a baseline, subclass `Forecaster` and list it."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stocklstm.data.external_sort import first_rows
from stocklstm.data.module import StockDataModule
from stocklstm.data.periods import MARKET_DAYS_A_YEAR
from stocklstm.data.table import FEATURE_FILE, Table

LOGISTIC_SAMPLES = 300_000
REVERSAL_DAYS, MOMENTUM_DAYS, MOMENTUM_SKIP = 5, 250, 21  # market days


@dataclass(frozen=True)
class Forecaster:
    """Its forecasts are columns in a frame of samples: KEY_0, KEY_1, ... for probabilities, or KEY for a score."""

    key: str
    name: str

    def forecast(self, data: StockDataModule, end_rows: np.ndarray) -> dict[str, np.ndarray]:
        """Its columns for the windows that end on these rows. Nothing if the data cannot support it."""
        return {}

    def probabilities(self, frame: pd.DataFrame) -> np.ndarray | None:
        columns = frame.filter(regex=rf"^{self.key}_\d+$")
        return None if columns.empty else columns.to_numpy()

    def score(self, frame: pd.DataFrame) -> pd.Series | None:
        """What it ranks stocks by."""
        if (probabilities := self.probabilities(frame)) is not None:
            return pd.Series(probabilities[:, -1] - probabilities[:, 0], frame.index)
        return frame.get(self.key)


class Model(Forecaster):
    """Its columns are those of `predict`."""

    def score(self, frame: pd.DataFrame) -> pd.Series:
        return frame["score"]


class ClassPrior(Forecaster):
    def forecast(self, data: StockDataModule, end_rows: np.ndarray) -> dict[str, np.ndarray]:
        return {f"prior_{i}": np.full(len(end_rows), share, np.float32) for i, share in enumerate(_class_shares(data))}

    def score(self, frame: pd.DataFrame) -> None:
        return None


class Logistic(Forecaster):
    """Multinomial, on the window's last day."""

    def forecast(self, data: StockDataModule, end_rows: np.ndarray) -> dict[str, np.ndarray]:
        training, panel = data.samples.end_rows("train"), data.windows(torch.device("cpu"), torch.float32).panel.numpy()
        training = training[:: -(-len(training) // LOGISTIC_SAMPLES)]
        labels, probabilities = data.samples.labels[training], np.zeros((data.num_classes, len(end_rows)), np.float32)
        if len(present := np.unique(labels)) == 1:
            probabilities[present] = 1
        else:
            # Features are close copies of each other, which suits Newton's method while its Hessian is small.
            solver = "newton-cholesky" if panel.shape[1] * len(present) <= 500 else "newton-cg"
            model = make_pipeline(StandardScaler(), LogisticRegression(solver=solver)).fit(panel[training], labels)
            parts = np.array_split(end_rows, len(end_rows) // 100_000 + 1)
            probabilities[present] = np.concatenate([model.predict_proba(panel[part]) for part in parts]).T
        # A class that training lacks gets the prior's small share. At zero, its loss would be infinite.
        absent = np.where(np.isin(np.arange(data.num_classes), present), 0, _class_shares(data)).astype(np.float32)
        probabilities = probabilities * (1 - absent.sum()) + absent[:, None]
        return {f"logistic_{i}": column for i, column in enumerate(probabilities)}


class PastReturn(Forecaster):
    def forecast(self, data: StockDataModule, end_rows: np.ndarray) -> dict[str, np.ndarray]:
        signals = past_return_signals(data.samples.table, end_rows)
        return {self.key: signals[self.key]} if signals else {}


MODEL, PRIOR = Model("p", "LSTM"), ClassPrior("prior", "class prior")
BASELINES = (
    PRIOR,
    Logistic("logistic", "logistic regression"),
    PastReturn("reversal", "short-term reversal"),
    PastReturn("momentum", "momentum"),
)


def _class_shares(data: StockDataModule) -> np.ndarray:
    """In training, with one more of each class, so that none is impossible."""
    counts = np.bincount(data.samples.labels[data.samples.end_rows("train")], minlength=data.num_classes) + 1
    return counts / counts.sum()


def past_return_signals(table: Table, end_rows: np.ndarray) -> dict[str, np.ndarray]:
    """Reversal and momentum, from the returns known on each window's last day. Nothing if the table has none."""
    if "forward_return" not in table.columns:
        return {}
    has_returns = table.kind != FEATURE_FILE  # in a feature file, `ret` could be anything
    column, span = ("ret", 1) if has_returns else ("forward_return", math.ceil(table.span))
    week = max(1, round(REVERSAL_DAYS / table.period.market_days))
    month = round(MOMENTUM_SKIP / table.period.market_days)
    year = MOMENTUM_DAYS if table.period.per_year == MARKET_DAYS_A_YEAR else round(table.period.per_year)
    parts = []
    for rows, chunk in table.chunks([column]):
        stock = table.stock_of(np.arange(rows.start, rows.stop))
        row, first = np.arange(len(stock)), first_rows(stock)
        # A forward return from `span` rows back has just ended, so it is known.
        realised = chunk[column].to_pandas().astype(np.float64).groupby(stock).shift(0 if has_returns else span)
        steps: pd.Series = np.log1p(realised.fillna(0).clip(lower=-0.9999))
        level = steps.groupby(stock).cumsum().to_numpy() / span
        week_ago, month_ago, year_ago = (level[np.maximum(row - back, first)] for back in (week, month, max(1, year)))
        reversal = week_ago - level if has_returns else -steps.to_numpy()
        here = end_rows[slice(*np.searchsorted(end_rows, [rows.start, rows.stop]))] - rows.start
        parts.append(np.array([reversal[here], (month_ago - year_ago)[here]], np.float32))
    return dict(zip(("reversal", "momentum"), np.concatenate(parts, axis=1), strict=True))
