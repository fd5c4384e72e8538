"""Figures of each date's stocks. `fit` uses them too, so this imports no library of statistics."""

import numpy as np
import pandas as pd

MIN_STOCKS_FOR_IC = 3
MOST_TIED_SHARE = 0.1  # of a date's stocks, that may share one score without a warning


class CrossSections:
    """Samples laid out as [dates, stocks], where a figure for each date is one array operation."""

    def __init__(self, date: pd.Series) -> None:
        self._row, self.dates = pd.factorize(date, sort=True)
        self._column = date.groupby(self._row).cumcount().to_numpy()

    def rank_ranges(self, values: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """For each sample, how many samples of its date are lower, and how many are no higher."""
        lower, no_higher = _rank_ranges(self._grid(values))
        return lower[self._row, self._column], no_higher[self._row, self._column]

    def tied_share(self, score: pd.Series) -> float:
        """On an average date, the share of the stocks that repeat its most common score."""
        grid = np.sort(self._grid(score))
        repeats = np.arange(grid.shape[1]) - _first_of_ties(grid)
        stocks = (~np.isnan(grid)).sum(axis=1)
        return float(np.mean(repeats.max(axis=1) / stocks.clip(1)))

    def ranks(self, outcome: pd.Series) -> np.ndarray:
        """For `mean_rank_ic`, which may be asked about the same outcome many times."""
        return _centred_ranks(self._grid(outcome))

    def mean_rank_ic(self, score: pd.Series, outcome_ranks: np.ndarray) -> float:
        """The mean of `rank_ic` in `figures`, alone and sooner. `score` must be NaN just where the outcome is."""
        scores = self._grid(score)
        return float(pd.Series(_rank_ics(scores, _centred_ranks(scores), outcome_ranks)).mean())

    def figures(self, score: pd.Series, outcome: pd.Series) -> pd.DataFrame:
        """By date: Pearson's `ic`, Spearman's `rank_ic`, and the `spread`. NaN where they are undefined.

        The spread is the outcome of holding one unit long and one short, each stock by its rank less the mean rank.
        """
        known = score.notna() & outcome.notna()
        scores = self._grid(score.where(known))
        outcomes = self._grid(outcome.where(known))
        score_ranks = _centred_ranks(scores)
        rank_ic = _rank_ics(scores, score_ranks, _centred_ranks(outcomes))
        with np.errstate(invalid="ignore", divide="ignore"):
            ic = _correlations(_centred(scores), _centred(outcomes))
            spread = 2 * np.vecdot(score_ranks, np.nan_to_num(outcomes)) / np.abs(score_ranks).sum(axis=1)
        figures = {
            "ic": np.where(np.isnan(rank_ic), np.nan, ic),
            "rank_ic": rank_ic,
            "spread": spread,
        }
        return pd.DataFrame(figures, self.dates.rename("date"))

    def _grid(self, values: pd.Series) -> np.ndarray:
        """[dates, stocks]. The row of a date that has fewer stocks ends in NaN."""
        grid = np.full((len(self.dates), self._column.max() + 1), np.nan)
        grid[self._row, self._column] = values
        return grid


def ties_warning(tied_share: float) -> str | None:
    if tied_share <= MOST_TIED_SHARE:
        return None
    return (
        f"The model gives {tied_share:.0%} of a date's stocks one and the same score, and so cannot rank those. "
        "Units that are never active do that: try --model.head_activation=elu, or a lower --model.learning_rate."
    )


def _rank_ics(scores: np.ndarray, score_ranks: np.ndarray, outcome_ranks: np.ndarray) -> np.ndarray:
    """NaN on a date that has too few stocks, or on which all scores or all outcomes are equal."""
    stocks = (~np.isnan(scores)).sum(axis=1)
    with np.errstate(invalid="ignore"):
        return np.where(stocks >= MIN_STOCKS_FOR_IC, _correlations(score_ranks, outcome_ranks), np.nan)


def _rank_ranges(grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Within each row: how many values are lower than each, and how many are no higher. NaN stays NaN."""
    is_blank = np.isnan(grid)
    # With NaN in it, NumPy's fast sort is not used. The largest number but infinity stands in for infinity.
    sortable = np.where(is_blank, np.inf, np.minimum(grid, np.finfo(grid.dtype).max))
    order = sortable.argsort()
    ordered = np.take_along_axis(sortable, order, axis=1)
    lower = np.empty(grid.shape)
    higher = np.empty(grid.shape)
    np.put_along_axis(lower, order, _first_of_ties(ordered), axis=1)
    np.put_along_axis(higher, order[:, ::-1], _first_of_ties(ordered[:, ::-1]), axis=1)
    lower[is_blank] = np.nan
    higher[is_blank] = np.nan
    return lower, grid.shape[1] - higher


def _first_of_ties(ordered: np.ndarray) -> np.ndarray:
    """For each value of sorted rows, the place of the first that equals it."""
    places = np.zeros(ordered.shape, np.int32)
    places[:, 1:] = np.arange(1, ordered.shape[1]) * (ordered[:, 1:] != ordered[:, :-1])
    return np.maximum.accumulate(places, axis=1)


def _correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Row by row, between two grids that are already centred."""
    return np.vecdot(first, second) / np.sqrt(np.vecdot(first, first) * np.vecdot(second, second))


def _centred_ranks(grid: np.ndarray) -> np.ndarray:
    lower, no_higher = _rank_ranges(grid)
    return _centred((lower + no_higher) / 2)


def _centred(grid: np.ndarray) -> np.ndarray:
    """The values less their row's mean. NaN becomes 0, so that it adds nothing to a sum."""
    known = ~np.isnan(grid)
    filled = np.where(known, grid, 0)
    means = filled.sum(axis=1, keepdims=True) / known.sum(axis=1, keepdims=True).clip(1)
    return (filled - means) * known
