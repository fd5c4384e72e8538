"""The operators of a formula. Those with capitals have Qlib's names and meanings. docs/formulas.md lists them all."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.indexers import BaseIndexer

from stocklstm.ingest.formulas import across_stocks

# What an operator reads to give a row's value.
OWN_ROW = "own row"
OWN_PAST = "own past"
ALL_STOCKS = "all stocks"
_FORGOTTEN = 1e-6  # the weight below which an exponential mean no longer depends on a row


@dataclass(frozen=True)
class Operator:
    """An operator takes some series, and then some plain numbers.

    `compute` is given those in order. Before them it gets each row's stock's first row if it reads `OWN_PAST`, and
    the rows' `Dates` if it reads `ALL_STOCKS`.
    """

    compute: Callable[..., np.ndarray]
    series: tuple[str, ...] = ("x",)
    numbers: tuple[str, ...] = ()
    reads: str = OWN_ROW
    rows_before: Callable[..., float] = lambda *numbers: 0  # that a value depends on
    least_window: int = 1

    def usage(self, name: str) -> str:
        required = [each for each in (*self.series, *self.numbers) if each != "min_periods"]
        return f"{name}({', '.join(required)})"


class _Trailing(BaseIndexer):
    """Windows from `start` to the row itself. With them, one rolling pass serves all stocks."""

    start: np.ndarray
    end: np.ndarray

    def get_window_bounds(
        self, num_values: int = 0, min_periods: Any = None, center: Any = None, closed: Any = None, step: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        return self.start, self.end


def rolling(statistic: str, first_row: np.ndarray, x: np.ndarray, window: int, min_periods: int) -> np.ndarray:
    """Return one of pandas' statistics of each stock's last rows, today included."""
    bounds = _Trailing(start=_starts(first_row, window), end=np.arange(1, len(x) + 1))
    return pd.Series(x, copy=False).rolling(bounds, min_periods=min_periods).agg(statistic).to_numpy()


def _starts(first_row: np.ndarray, window: int) -> np.ndarray:
    """Return the first row of each row's window. One of 0 has all the stock's rows so far."""
    return np.maximum(np.arange(1, len(first_row) + 1) - window, first_row) if window else first_row


def _compiled(statistic: str, first_row: np.ndarray, x: np.ndarray, *rest: Any) -> np.ndarray:
    from stocklstm.ingest.formulas.windows import over_windows  # it loads Numba

    y, (window, *share, min_periods) = (rest[0], rest[1:]) if np.ndim(rest[0]) else (x, rest)
    return over_windows(statistic, x, y, _starts(first_row, window), min_periods, *share)


def _ref(first_row: np.ndarray, x: np.ndarray, window: int) -> np.ndarray:
    if not window:
        return x[first_row]
    earlier = np.arange(len(x)) - window
    return np.where(earlier >= first_row, x[earlier.clip(min=0)], np.nan)


def _delta(first_row: np.ndarray, x: np.ndarray, window: int) -> np.ndarray:
    return x - _ref(first_row, x, window)


def _ema(first_row: np.ndarray, x: np.ndarray, span: float) -> np.ndarray:
    return pd.Series(x).groupby(first_row).ewm(alpha=_alpha(span)).mean().to_numpy()


def _alpha(span: float) -> float:
    return span if span < 1 else 2 / (span + 1)


def _rows_of_ema(span: float) -> float:
    return math.ceil(math.log(_FORGOTTEN) / math.log1p(-_alpha(span))) if _alpha(span) < 1 else 0


def _as_numbers(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    return lambda *series: function(*series).astype(np.float64)


def _is_true(x: np.ndarray) -> np.ndarray:
    return np.abs(x) > 0  # a blank is not


def _if(condition: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(_is_true(condition), x, y)


def _windowed(
    compute: Callable[..., np.ndarray], series: tuple[str, ...], more: tuple[str, ...], least: int
) -> Operator:
    numbers = ("N", *more, "min_periods")
    return Operator(compute, series, numbers, OWN_PAST, lambda window, *_: window - 1 if window else math.inf, least)


_XY = ("x", "y")
_ARITHMETIC = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Power": np.power,
    "Greater": np.maximum,
    "Less": np.minimum,
}
_COMPARISONS: dict[str, Callable[..., np.ndarray]] = {
    "Gt": np.greater,
    "Ge": np.greater_equal,
    "Lt": np.less,
    "Le": np.less_equal,
    "Eq": np.equal,
    "Ne": np.not_equal,
    "And": lambda x, y: _is_true(x) & _is_true(y),
    "Or": lambda x, y: _is_true(x) | _is_true(y),
}
_OF_ONE = {"Abs": np.abs, "Sign": np.sign, "Log": np.log, "Exp": np.exp, "Expm1": np.expm1, "Sqrt": np.sqrt}
_BY_PANDAS = {"Mean": "mean", "Sum": "sum", "Std": "std", "Var": "var", "Max": "max", "Min": "min", "Count": "count"}
_COMPILED = ("Skew", "Kurt", "Med", "Mad", "Rank", "IdxMax", "IdxMin", "Slope", "Rsquare", "Resi", "WMA")
_LEAST_WINDOWS = {"Skew": 3, "Kurt": 4}

OPERATORS: dict[str, Operator] = {
    **{name: Operator(function, _XY) for name, function in _ARITHMETIC.items()},
    **{name: Operator(_as_numbers(function), _XY) for name, function in _COMPARISONS.items()},
    **{name: Operator(function) for name, function in _OF_ONE.items()},
    "Not": Operator(_as_numbers(lambda x: ~_is_true(x))),
    "If": Operator(_if, ("condition", "x", "y")),
    "Ref": Operator(_ref, numbers=("N",), reads=OWN_PAST, rows_before=lambda window: window or math.inf),
    "Delta": Operator(_delta, numbers=("N",), reads=OWN_PAST, rows_before=lambda window: window or math.inf),
    "EMA": Operator(_ema, numbers=("span",), reads=OWN_PAST, rows_before=_rows_of_ema),
    **{name: _windowed(partial(rolling, statistic), ("x",), (), 1) for name, statistic in _BY_PANDAS.items()},
    **{name: _windowed(partial(_compiled, name), ("x",), (), _LEAST_WINDOWS.get(name, 1)) for name in _COMPILED},
    "Quantile": _windowed(partial(_compiled, "Quantile"), ("x",), ("share",), 1),
    "Corr": _windowed(partial(_compiled, "Corr"), _XY, (), 1),
    "Cov": _windowed(partial(_compiled, "Cov"), _XY, (), 1),
    "cs_rank": Operator(across_stocks.rank, reads=ALL_STOCKS),
    "cs_zscore": Operator(across_stocks.zscore, reads=ALL_STOCKS),
    "cs_mean": Operator(across_stocks.mean, reads=ALL_STOCKS),
    "sector_mean": Operator(across_stocks.sector_mean, ("x", "sector"), reads=ALL_STOCKS),
    "peer_mean": Operator(across_stocks.peer_mean, reads=ALL_STOCKS, rows_before=lambda: across_stocks.PEERS_HISTORY),
}
