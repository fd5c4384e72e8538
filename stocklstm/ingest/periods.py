"""The table's one notion of time: the period between its rows, which may be a day, a week, a month or another."""

import math
from dataclasses import dataclass

import numpy as np

MARKET_DAYS_A_YEAR = 252
_FIRST_DATES = 61  # the period is judged by these alone, so that later rows change nothing


# For each: the fewest and the most calendar days between two dates, the periods in a year, and the market days in one.
_USUAL_PERIODS = {
    "day": (0, 1, MARKET_DAYS_A_YEAR, 1),
    "week": (6, 8, 52, 5),
    "month": (28, 32, 12, 21),
    "quarter": (88, 93, 4, 63),
    "year": (362, 368, 1, MARKET_DAYS_A_YEAR),
}


@dataclass(frozen=True)
class Period:
    """The time between two rows of a stock."""

    name: str  # "day", "week", "month", "quarter", "year", or "period" for any other
    per_year: float
    market_days: float  # in one period
    calendar_days: float  # the median gap between two dates

    @classmethod
    def of(cls, calendar: np.ndarray | None) -> "Period":
        """Return the period between these dates. Rows without dates count as days."""
        if calendar is None or len(calendar) < 2:
            return cls("day", MARKET_DAYS_A_YEAR, market_days=1, calendar_days=1.0)
        dates = calendar[:_FIRST_DATES]
        gaps = np.diff(dates).astype(np.int64)
        usual_gap = float(np.median(gaps))
        if usual_gap == 1 and _trades_at_weekends(dates):
            return cls("day", per_year=365, market_days=1, calendar_days=1)
        for name, (shortest, longest, in_a_year, market_days) in _USUAL_PERIODS.items():
            if shortest <= usual_gap <= longest:
                return cls(name, in_a_year, market_days, usual_gap)
        gaps_without_holes = gaps[gaps <= 3 * usual_gap]
        per_year = 365.25 / float(gaps_without_holes.mean())
        return cls("period", per_year, MARKET_DAYS_A_YEAR / per_year, usual_gap)

    def count(self, periods: float) -> str:
        """Spell a number of periods, such as "1 week" or "2.5 months"."""
        plural = "" if periods == 1 else "s"
        return f"{round(periods, 2):,g} {self.name}{plural}"

    def in_periods(self, market_days: int) -> float:
        """Convert market days to periods. A nearly whole result is rounded, since 20 or 22 days are a month too."""
        periods = market_days / self.market_days
        if math.isclose(periods, round(periods), rel_tol=0.06):
            return float(round(periods))
        return periods


def _trades_at_weekends(dates: np.ndarray) -> bool:
    """Return whether every day is a market day. Then 71% are weekdays, which takes over two weeks to tell."""
    return len(dates) > 14 and bool(np.is_busday(dates).mean() < 0.75)


def market_clock(calendar: np.ndarray) -> np.ndarray:
    """Return a running number for each date of the calendar, which is the set of dates on which any stock has a row.

    It rises by one a date. Where the whole file has a hole, over ten times its usual step, the weekdays
    in the hole count too: otherwise a file of one stock could never show a gap.
    """
    if len(calendar) < 2:
        return np.zeros(len(calendar), np.int64)
    gaps = np.diff(calendar).astype(np.int64)
    usual_gap = Period.of(calendar).calendar_days
    is_hole = gaps > 10 * usual_gap
    steps = np.where(is_hole, np.ceil(gaps / usual_gap * 5 / 7), 1)
    return np.append(0, np.cumsum(steps)).astype(np.int64)


def period_ends(dates: np.ndarray, unit: str = "M") -> np.ndarray:
    """Return the last day of each date's month, or with the unit "Y", of its year."""
    next_starts = dates.astype(f"datetime64[{unit}]") + np.array(1, f"timedelta64[{unit}]")
    return next_starts.astype("datetime64[D]") - np.timedelta64(1, "D")


def as_the_month_is_dated(dates: np.ndarray, calendar: np.ndarray) -> np.ndarray:
    """Move each date to the day that stands for its month in a monthly calendar, if the calendar has that month."""
    months = dates.astype("datetime64[M]")
    first_from_month = calendar[np.searchsorted(calendar, months).clip(max=len(calendar) - 1)]
    return np.where(first_from_month.astype("datetime64[M]") == months, first_from_month, dates)


def period_dates(dates: np.ndarray, rows: np.ndarray, next_date: np.ndarray, spacing: float) -> np.ndarray:
    """Return, for each of a file's dates, the date of the period that it belongs to.

    In a monthly file, a stock that leaves on the 12th has a row on that day. It belongs to that month's period, and
    is no period of its own. `rows` counts each date's rows, and `next_date` is the place of the earliest next row
    among its stocks, or `len(dates)`. `spacing` is the usual number of days between two rows of a stock.
    """
    period_date = dates.copy()
    for members in _group_into_periods(dates.astype(np.int64), rows, next_date, spacing):
        busiest = members[int(rows[members].argmax())]
        period_date[members] = dates[busiest]
    # Where stocks have dates of their own, as earnings do, the groups come out too close to be a common period.
    has_common_period = Period.of(np.unique(period_date)).calendar_days >= 0.75 * spacing
    return period_date if has_common_period else dates


def _group_into_periods(days: np.ndarray, rows: np.ndarray, next_date: np.ndarray, spacing: float) -> list[list[int]]:
    """Return the places of each period's dates.

    Going back in time, each date joins the period after it or starts its own.
    """
    periods = [[len(days) - 1]]
    for date in reversed(range(len(days) - 1)):
        period = periods[-1]
        period_end = period[0]  # its dates were added from the latest to the earliest
        fewer, more = sorted([rows[date], rows[period].max()])
        all_its_stocks_leave = next_date[date] == len(days)
        is_stray = all_its_stocks_leave or 4 * fewer <= more
        # A stray date may lie anywhere in the period. Two busy dates, as two exchanges' month ends, must be close.
        reach = spacing * (1.2 if is_stray else 1 / 7)
        gives_a_stock_two_rows = next_date[date] <= period_end
        if days[period_end] - days[date] <= reach and not gives_a_stock_two_rows:
            period.append(date)
        else:
            periods.append([date])
    return periods
