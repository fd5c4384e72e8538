"""The table's one notion of time: the period between its rows, which may be a day, a week, a month or another."""

import math
from dataclasses import dataclass

import numpy as np

MARKET_DAYS_A_YEAR = 252
# By name: the least and the most calendar days between rows, the periods in a year, and the market days in one.
_NAMED = {
    "day": (0, 1, MARKET_DAYS_A_YEAR, 1),
    "week": (6, 8, 52, 5),
    "month": (28, 32, 12, 21),
    "quarter": (88, 93, 4, 63),
    "year": (362, 368, 1, MARKET_DAYS_A_YEAR),
}


@dataclass(frozen=True)
class Period:
    name: str
    per_year: float
    market_days: float
    calendar_days: float

    @classmethod
    def of(cls, calendar: np.ndarray | None) -> "Period":
        """From the first dates alone, so that later rows change nothing. Rows without dates count as days."""
        gaps = np.diff(calendar[:61]).astype(np.int64) if calendar is not None and len(calendar) > 1 else np.ones(1)
        usual = float(np.median(gaps))
        if usual == 1 and calendar is not None and len(gaps) > 13 and np.is_busday(calendar[:61]).mean() < 0.75:
            return cls("day", 365, 1, 1)  # the market never closes
        for name, (least, most, per_year, market_days) in _NAMED.items():
            if least <= usual <= most:
                return cls(name, per_year, market_days, usual)
        in_year = 365.25 / float(gaps[gaps <= 3 * usual].mean())
        return cls("period", in_year, MARKET_DAYS_A_YEAR / in_year, usual)

    def count(self, periods: float) -> str:
        return f"{round(periods, 2):,g} {self.name}{'' if periods == 1 else 's'}"

    def in_periods(self, market_days: int) -> float:
        """20 or 22 market days are a month too."""
        periods = market_days / self.market_days
        return float(round(periods)) if math.isclose(periods, round(periods), rel_tol=0.06) else periods


def market_clock(calendar: np.ndarray) -> np.ndarray:
    """A running number for each date of the calendar, which is the set of dates on which any stock has a row.

    It rises by one a date. Where the whole file has a hole, over ten times its usual step, the weekdays
    in the hole count too: otherwise a file of one stock could never show a gap.
    """
    if len(calendar) < 2:
        return np.zeros(len(calendar), np.int64)
    apart, usual = np.diff(calendar).astype(np.int64), Period.of(calendar).calendar_days
    steps = np.where(apart > 10 * usual, np.ceil(apart / usual * 5 / 7), 1)
    return np.append(0, np.cumsum(steps)).astype(np.int64)


def period_dates(dates: np.ndarray, rows: np.ndarray, next_date: np.ndarray, spacing: float) -> np.ndarray:
    """For each of a file's dates, the date of the period that it belongs to.

    In a monthly file, a stock that leaves on the 12th has a row on that day. It belongs to that month's period, and
    is no period of its own. `rows` counts each date's rows, and `next_date` is the place of the earliest next row
    among its stocks, or `len(dates)`. `spacing` is the usual number of days between two rows of a stock.
    """
    days, periods = dates.astype(np.int64), [[len(dates) - 1]]
    for i in reversed(range(len(dates) - 1)):
        last, busiest = periods[-1][0], rows[periods[-1]].max()
        is_stray = next_date[i] == len(dates) or 4 * min(rows[i], busiest) <= max(rows[i], busiest)
        # No stock may get two rows in one period. Exchanges' last days of a month differ by a holiday.
        if next_date[i] > last and days[last] - days[i] <= spacing * (1.2 if is_stray else 1 / 7):
            periods[-1].append(i)
        else:
            periods.append([i])
    named = dates.copy()
    for members in periods:
        named[members] = dates[members[int(rows[members].argmax())]]
    # Where stocks have dates of their own, as earnings do, the file has no common period.
    return named if Period.of(np.unique(named)).calendar_days >= 0.75 * spacing else dates
