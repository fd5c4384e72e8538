"""Find joined columns that cover only the stocks that survive. A blank in one says that its stock will leave.
So does a number that fills the blanks, such as 0.

On each day that a stock leaves, the share of the stocks of that day that have had a value is its chance of having had
one too. So a file may cover any part of the stocks or of the years, as long as that part has its leavers.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from stocklstm.common import console
from stocklstm.config.value_types import as_argument
from stocklstm.ingest.doubts import Doubt
from stocklstm.ingest.external_sort import group_starts
from stocklstm.ingest.periods import Period
from stocklstm.ingest.rows import Rows

_LEAST_SHARE_OF_EXPECTED = 0.2  # large firms leave less often than others, so only a far lower rate counts
_LEAST_CHANCE = 0.01  # of so few leavers with a value, over all of the file's columns
_MOST_SHOWN = 3
_SAMPLED_VALUES = 10_000
_MOST_CATEGORIES = 20  # with so few different values, only 0 is taken to fill blanks
_LEAST_FILLED_SHARE = 0.01
# A filler may be a true value, as a failing firm's dividend of 0 is. So it takes next to no leaver with another value,
# in a column that many stocks have one in.
_LEAST_SHARE_BESIDE_FILLER = 0.05
_LEAST_COVERAGE_BESIDE_FILLER = 0.25


class Lifetimes:
    """Each stock's days in the table: from the first on which it is eligible to the last on which it trades."""

    def __init__(self, ids: list[Any], calendar: np.ndarray, period: Period) -> None:
        self._ids = ids
        self._calendar = calendar
        self._first = np.full(len(ids), len(calendar))
        self._last = np.full(len(ids), -1)
        self._last_leaving_day = len(calendar) - 2 - 10 // period.market_days  # in the last two weeks, it may be back

    def add(self, rows: Rows) -> None:
        starts = group_starts(rows.stock)
        stocks = rows.stock[starts]
        self._first[stocks] = np.minimum.reduceat(np.where(rows.eligible, rows.day, len(self._calendar)), starts)
        self._last[stocks] = np.maximum.reduceat(np.where(rows.traded, rows.day, -1), starts)

    def doubts(
        self, source: str, releases: pd.DataFrame, values: dict[str, np.ndarray], is_trained: bool
    ) -> list[Doubt]:
        """Return a doubt if some columns lack the leavers.

        `releases` has the `stock` and the `date` of the rows of `values` that its index names, and is sorted by both.
        """
        stock = releases["stock"].to_numpy()
        day = np.searchsorted(self._calendar, releases["date"].to_numpy("datetime64[D]"))
        findings: dict[str, tuple[float, str]] = {}
        coverages = set()  # columns that cover the same stocks from the same days are one test
        for name, column in values.items():
            for known, filler in _readings(column[releases.index]):
                firsts = known[group_starts(stock[known])]
                covered_from = np.full(len(self._ids), len(self._calendar))
                covered_from[stock[firsts]] = day[firsts]
                coverages.add(hash(covered_from.tobytes()))
                judged = self._judge(covered_from, int(day[known].max()), filler)
                findings[name] = min(judged, findings.get(name, judged))
        names = [name for name, (chance, _) in findings.items() if chance * len(coverages) < _LEAST_CHANCE]
        if not names:
            return []

        finding = (
            f"{source} seems to cover only survivors in {', '.join(names)}: {findings[names[0]][1]}. "
            "A blank, or a number that fills it, then tells the model that its stock will leave."
        )
        fix = "Export it for the stocks that have left too"
        if not is_trained:
            option = console.command_line(f"--data.exclude+={as_argument(names)}")
            fix += f", or leave it out with {option}"
        return [Doubt("join_survivors", finding, f"{fix}.")]

    def _judge(self, covered_from: np.ndarray, last_covered_day: int, filler: float | None) -> tuple[float, str]:
        """Return the chance that so few leavers have had a value, or 1 if they are not few, and the facts in words."""
        is_judged = self._first <= self._last
        leavers = np.flatnonzero(is_judged & (self._last <= self._last_leaving_day))
        leavers = leavers[np.argsort(self._last[leavers], kind="stable")]
        days = self._last[leavers]
        present = self._count_present(self._first, days)
        shares = self._count_present(np.maximum(self._first, covered_from), days) / present
        is_covered = covered_from[leavers] <= days
        least_share = _LEAST_SHARE_OF_EXPECTED if filler is None else _LEAST_SHARE_BESIDE_FILLER
        least_coverage = 0 if filler is None else _LEAST_COVERAGE_BESIDE_FILLER
        values = "values" if filler is None else f"values other than {filler:g}"

        # A file that was made before the data ends covers the stocks that left afterwards.
        for is_counted in (shares > 0) & (days <= last_covered_day), shares > 0:
            count = int(is_counted.sum())
            found = int(is_covered[is_counted].sum())
            expected = float(shares[is_counted].sum())
            if found >= least_share * expected or expected < least_coverage * count:
                continue
            from scipy.special import bdtr  # slow to import, and seldom needed

            chance = float(bdtr(found, count, expected / count))
            if chance < _LEAST_CHANCE:
                lacking = ", ".join(str(self._ids[each]) for each in leavers[is_counted & ~is_covered][:_MOST_SHOWN])
                return chance, (
                    f"it has {values} for {found:,} of {count:,} stocks that leave, against {expected / count:.0%} of "
                    f"the stocks of their days, and none for {lacking}"
                )
        return 1, ""

    def _count_present(self, first: np.ndarray, days: np.ndarray) -> np.ndarray:
        """Count, for each of these days, the stocks that have reached their `first` day and have not yet left."""
        exists = first <= self._last
        begun = np.searchsorted(np.sort(first[exists]), days, side="right")
        return begun - np.searchsorted(np.sort(self._last[exists]), days, side="left")


def _readings(column: np.ndarray) -> Iterator[tuple[np.ndarray, float | None]]:
    """Yield the places that have a value, and then those without a number that may fill blanks, with that number."""
    known = np.flatnonzero(~np.isnan(column))
    if not len(known):
        return
    yield known, None
    values, counts = np.unique(column[known[:: 1 + len(known) // _SAMPLED_VALUES]], return_counts=True)
    filler = values[counts.argmax()] if len(values) > _MOST_CATEGORIES else 0
    if len(values) > 1 and counts[values == filler].sum() >= _LEAST_FILLED_SHARE * counts.sum():
        yield known[column[known] != filler], float(filler)
