"""Choose when each joined value is known, and for how long it stays in use.

By default a value waits at least one of its own periods. A column's lag rests on its first values alone, and a slower
stretch only adds to it, so that no later row makes a value known sooner.
"""

import re
from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd

from stocklstm.ingest.column_names import ANNOUNCEMENT_DATE_NAMES, PERIOD_END_NAMES, simple_name
from stocklstm.ingest.conversion_job import Job
from stocklstm.ingest.external_sort import first_rows, group_starts
from stocklstm.ingest.periods import Period, period_ends
from stocklstm.ingest.side_files.joins import JoinedFile
from stocklstm.ingest.table import stock_day_keys

_JUDGED_STOCKS = 100
_JUDGED_ROWS = 4  # of each
_LONGEST_HOLIDAY = 14
_FEWEST_COPIES = 3
_DAYS_OF_A_WEEKS_COPIES = (6, 7, 8, 14)  # a holiday moves a change by a day, and two weeks may have one value
_VALUES_WITHOUT_A_PAST = 3  # a stock's first ones, before its copies can show
_FIXED_IN_ADVANCE = "rf"  # French's daily files copy the rate of a bill that is bought as the month begins
_QUARTERLY_ACCOUNTS_LAG = 123  # four months, as in Gu, Kelly and Xiu (2020)
_STATISTICS_LAG = 46  # from the end of the period that a figure is about
_LAST_STARTING_DAY = 4  # the first market day of a month is no later
_FIRST_ENDING_DAY = 25  # and its last is no earlier
_DAYS_TO_FILE_QUARTER = 45  # the SEC's longest deadline for a 10-Q
_DAYS_TO_FILE_YEAR = 90  # and for a 10-K
# The figures that every announcement of earnings holds: income, sales and earnings per share, also as surprises.
_EARNINGS = re.compile(
    r"(ni|ib|ibcom|ibadj|sale|revt)[qy]?|(op|o)?eps.*|sue\d*|earnings(surprise)?|surprise|netincome|revenues?|sales"
)


@dataclass(frozen=True)
class _Spacing:
    """A usual time between a joined file's rows, and the default lag for it."""

    name: str
    days: int  # between two rows
    longest: float  # the most days between two rows that still count as this
    lag: int  # after the period's end

    @property
    def max_age(self) -> int:
        """Long enough to last until the next row, even if that comes late."""
        return self.days * 3 // 2 + 7

    @property
    def lag_from_start(self) -> int:
        """The lag of a row that is dated at the start of a month, as figures that are published later are."""
        return self.days + _STATISTICS_LAG if self.days >= _MONTHLY.days else self.lag


_DAILY = _Spacing("daily", days=1, longest=4, lag=1)  # a day's figure may come after the close
_MONTHLY = _Spacing("monthly", days=31, longest=45, lag=31)
_QUARTERLY = _Spacing("quarterly", days=91, longest=135, lag=_QUARTERLY_ACCOUNTS_LAG)
_YEARLY = _Spacing("yearly", days=365, longest=float("inf"), lag=365)
_SLOWER = (
    _Spacing("weekly", days=7, longest=10, lag=7),
    _Spacing("fortnightly", days=14, longest=20, lag=16),
    _MONTHLY,
    _QUARTERLY,
    _Spacing("half-yearly", days=182, longest=270, lag=184),
    _YEARLY,
)
_SPACINGS = (_DAILY, *_SLOWER)


@dataclass(frozen=True)
class Timing:
    """When a joined value is in use, in calendar days. A run stores it, and reads every later file by it."""

    lag: int  # from a row's date until it is known
    max_age: int  # that it then stays in use
    by_month: bool = False  # its months are matched to the main file's, whatever day stands for them
    next_month: bool = False  # a row is not known within its own month, whatever day stands for that
    awaits_filing: bool = False  # nor is it before its quarter's filing is due
    is_given: bool = False  # the user gave the lag, so it holds for every row


def settle_timings(joined: JoinedFile, names: list[str], job: Job, period: Period) -> dict[Timing, list[str]]:
    """Group these features by their timing: as the user gives it, or else as the run stored it, or else the default."""
    options = joined.reader.options
    rows = joined.used_rows.sort_values(["stock", "date"])
    rows = rows.assign(number=pd.factorize(rows["stock"])[0], place=range(len(rows)))
    has_value = {name: ~np.isnan(values[rows.index]) for name, values in joined.values.items()}
    # Chosen columns may be slower than the file's other rows.
    is_filled = np.any([*has_value.values()], axis=0)
    first = _first_rows(rows, is_filled if options.columns and is_filled.any() else np.ones(len(rows), bool))
    spacing = _spacing(first) or _YEARLY
    by_month = period.name == "month" and spacing is _MONTHLY and not is_announced(joined)
    of_file, files_reason = _default_timing(joined, first, spacing, by_month)

    timings: dict[Timing, list[str]] = {}
    reasons = {}
    for name in names:
        default, reason = of_file, files_reason
        if options.lag is not None:
            ends_months = (first["date"].dt.day >= _FIRST_ENDING_DAY).mean() > 0.5
            default = replace(of_file, next_month=bool(by_month and ends_months))
        elif is_announced(joined):
            is_earnings = _EARNINGS.fullmatch(simple_name(joined.column_of[name]))
            default = replace(of_file, awaits_filing=simple_name(joined.date_column) == "rdq" and not is_earnings)
        elif has_value[name].any() and not has_value[name].all():
            own_first = _first_rows(rows, has_value[name])
            own = _slower_spacing(own_first, spacing, last_date=rows["date"].max())
            if own:
                default, reason = _default_timing(joined, own_first, own, by_month)

        stored = _stored_timing(name, job, default, is_apart=default != of_file and options.lag is None)
        timing = stored or default
        if options.max_age is not None:
            timing = replace(timing, max_age=options.max_age)
        if options.lag is not None:
            timing = replace(timing, lag=options.lag, awaits_filing=False, is_given=True)
            timing = replace(timing, next_month=timing.next_month and options.lag > 0)
        elif reason and not stored:
            reasons[timing] = reason
        timings.setdefault(timing, []).append(name)

    for timing, reason in reasons.items():
        is_apart = len(timings) > 1
        subject = f"for {', '.join(timings[timing])}, " if is_apart else ""
        job.warnings.append(
            f"{joined.source}: {subject}the lag of {timing.lag} days is a guess, since {reason}. Say after how many "
            f"days a row was known{with_lag(joined, timing.lag, timings[timing] if is_apart else [])}"
        )
    return timings


def with_lag(joined: JoinedFile, lag: int, names: list[str]) -> str:
    """End a sentence with the option that gives these features, or else all, a lag. It must not reach the others."""
    if not names:
        return f", as in {joined.reader.written_with('lag', lag)}"
    option = joined.reader.written_with_all({"columns": [joined.column_of[name] for name in names], "lag": lag})
    return f". Give the file's other columns another entry of the list, and these their own, as in {option}"


def known_from(joined: JoinedFile, timing: Timing) -> np.ndarray:
    """Return the date from which each of the file's rows is known, unless it is in a slower stretch."""
    known = joined.dates + np.timedelta64(timing.lag, "D")
    if timing.next_month:
        known = np.maximum(known, period_ends(joined.dates) + np.timedelta64(1, "D"))
    if timing.awaits_filing:
        known = np.maximum(known, _filing_deadlines(joined) + np.timedelta64(1, "D"))
    return known


def slower_stretches(
    joined: JoinedFile, timing: Timing, keys: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lag and the maximum age of each value that is slower than its column, and 0 for the others.

    The values are those of one column in the file's `rows`, sorted by their `keys` of stock and date.
    """
    if timing.is_given or is_announced(joined) or not len(keys):
        return np.zeros(len(keys), np.int64), np.zeros(len(keys), np.int64)
    usual = next((each for each in reversed(_SLOWER) if each.lag <= timing.lag), _DAILY)
    if timing.by_month and usual.days < _MONTHLY.days:
        usual = _MONTHLY
    starts = group_starts(keys)
    gaps = np.repeat(_telling_gaps(keys[starts], usual), np.diff(starts, append=len(keys)))

    lags = np.zeros(len(keys), np.int64)
    max_ages = np.zeros(len(keys), np.int64)
    slower = np.flatnonzero(gaps > usual.longest)
    places = np.searchsorted([each.longest for each in _SPACINGS], gaps[slower])
    lag, lag_from_start, max_age = np.array([(each.lag, each.lag_from_start, each.max_age) for each in _SPACINGS]).T
    starts_period = _starts_period(joined, pd.Series(joined.dates[rows[slower]]))
    lags[slower] = np.where(starts_period, lag_from_start[places], lag[places])
    max_ages[slower] = timing.max_age if joined.reader.options.max_age is not None else max_age[places]
    return lags, max_ages


def _starts_stock(keys: np.ndarray) -> np.ndarray:
    """Mark each stock's first among sorted keys. Two stocks' keys lie further apart than any two dates."""
    return np.append(True, np.diff(keys) > np.iinfo(np.int32).max)


def _telling_gaps(keys: np.ndarray, usual: _Spacing) -> np.ndarray:
    """Return, for each of these distinct keys, the days between its stock's values that show its period.

    One long gap may be a holiday or a missing row, so it takes two, or one that is far too long. A quarterly lag
    covers a year's accounts too, so there it always takes two.
    """
    gaps = np.diff(keys, prepend=keys[0])
    is_first = _starts_stock(keys)
    gaps[is_first] = 0
    telling = np.minimum(gaps, np.append(0, gaps[:-1]))
    if usual.days < _QUARTERLY.days:
        telling = np.where(gaps > max(_LONGEST_HOLIDAY, 2.5 * usual.days), gaps, telling)
    return np.where(is_first, np.append(telling[1:], 0), telling)  # a first value has no gap, and takes the second's


def copied_stretches(
    joined: JoinedFile, name: str, timing: Timing, keys: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return what `slower_stretches` does, for a figure that is copied to each day of its week, month or longer.

    Such a figure may be about its whole period, so it waits as one row at that period's start would.
    """
    nothing = np.zeros(len(keys), np.int64)
    if timing.is_given or is_announced(joined) or simple_name(joined.column_of[name]) == _FIXED_IN_ADVANCE:
        return nothing, nothing
    values = joined.values[name][rows]
    is_stocks_first = _starts_stock(keys)
    starts = np.flatnonzero(is_stocks_first | np.append(True, values[1:] != values[:-1]))
    copies = np.diff(starts, append=len(keys))
    if copies.max() < _FEWEST_COPIES:
        return nothing, nothing

    month, month_before = (joined.dates[rows[each]].astype("datetime64[M]") for each in (starts, starts - 1))
    days = np.diff(keys[starts], append=np.iinfo(np.int64).max // 2)  # a stock's last value lasts for ever
    periods = _periods_of_copies(days, copies, is_stocks_first[starts], opens_month=month != month_before)
    places = np.searchsorted([each.longest for each in _SPACINGS], periods)
    lag, max_age = np.array([(0, 0), *((each.lag_from_start, each.max_age) for each in _SLOWER)])[places].T
    if joined.reader.options.max_age is not None:
        max_age = nothing[: len(starts)]
    return (np.repeat(keys[starts] + lag, copies) - keys).clip(min=0), np.repeat(max_age, copies)


def _periods_of_copies(
    days: np.ndarray, copies: np.ndarray, is_first: np.ndarray, opens_month: np.ndarray
) -> np.ndarray:
    """Return the days that each stretch of one value seems to be about, or 0. It goes by the stretches before it."""
    is_whole = ~is_first & (copies >= _FEWEST_COPIES) & (2 * copies >= days)
    is_months = is_whole & opens_month & np.roll(opens_month, -1) & (days >= _FIRST_ENDING_DAY)
    is_week = is_whole & np.isin(days, _DAYS_OF_A_WEEKS_COPIES)
    periods = np.roll(np.select([is_months, is_week & np.roll(is_week, 1)], [days, 7]), 1)

    place = np.arange(len(days)) - first_rows(is_first.cumsum())
    for early in reversed(range(_VALUES_WITHOUT_A_PAST)):  # each takes the next one's, which only makes it later
        later = np.flatnonzero(place == early + 1)
        periods[later - 1] = np.maximum(periods[later - 1], periods[later])
    return periods


def _filing_deadlines(joined: JoinedFile) -> np.ndarray:
    """Return the last day for each row's 10-Q or 10-K. A quarter that may be the fiscal year's last gets the longer."""
    days = np.where(np.isin(joined.fiscal_quarter, (1, 2, 3)), _DAYS_TO_FILE_QUARTER, _DAYS_TO_FILE_YEAR)
    ends = np.where(np.isnat(joined.period_end), joined.dates, joined.period_end)  # it ended before it was announced
    return np.busday_offset(ends + days.astype("timedelta64[D]"), 0, roll="forward")


def _stored_timing(name: str, job: Job, default: Timing, is_apart: bool) -> Timing | None:
    """Return the timing that a run keeps for a feature, or None if it stored none.

    One that is marked `may_look_ahead` gives way to today's default, and keeps its lag only if that is longer. So does
    one that was guessed `for_whole_file`, for a column that today `is_apart` from its file.
    """
    for stored in job.trained.join_timings if job.trained else ():
        if name.casefold() not in {each.casefold() for each in stored["features"]}:
            continue
        if stored.get("may_look_ahead") or (is_apart and stored.get("for_whole_file")):
            return replace(default, lag=max(stored["lag"], default.lag))
        return Timing(**{each.name: stored[each.name] for each in fields(Timing) if each.name in stored})
    return None


def _default_timing(
    joined: JoinedFile, first: pd.DataFrame, spacing: _Spacing, by_month: bool
) -> tuple[Timing, str | None]:
    """Return the timing of rows that begin like `first`, and the lag's reason unless it is hardly a guess."""
    if is_announced(joined) or spacing is _DAILY:
        return Timing(_DAILY.lag, spacing.max_age), None
    if spacing.days >= _MONTHLY.days and _starts_period(joined, first["date"]).mean() > 0.5:
        reason = f"its rows are {spacing.name} and dated at the period's start, as figures that are published later are"
        return Timing(spacing.lag_from_start, spacing.max_age, by_month), reason
    if by_month and spacing is _MONTHLY:
        reason = "each of its months is joined to the next month of the data"
        return Timing(1, spacing.max_age, by_month, next_month=True), reason
    reason = f"its rows are {spacing.name}, and may have been published later"
    return Timing(spacing.lag, spacing.max_age, by_month), reason


def is_announced(joined: JoinedFile) -> bool:
    """Return whether the file is dated by the day on which each row was published."""
    return simple_name(joined.date_column) in ANNOUNCEMENT_DATE_NAMES.split()


def _starts_period(joined: JoinedFile, dates: pd.Series) -> np.ndarray:
    may_start = simple_name(joined.date_column) not in PERIOD_END_NAMES.split()
    return (dates.dt.day <= _LAST_STARTING_DAY).to_numpy() & may_start


def _first_rows(rows: pd.DataFrame, is_judged: np.ndarray) -> pd.DataFrame:
    """Return the first rows of the stocks that have begun by the time that any has its second row.

    `rows` are sorted by stock and date, and have each stock's `number`.
    """
    judged = np.flatnonzero(is_judged)
    if not len(judged):
        return rows[:0]
    numbers = rows["number"].to_numpy()
    days = rows["date"].to_numpy("datetime64[D]").astype(np.int64)
    judged = judged[group_starts(stock_day_keys(numbers[judged], days[judged]))]  # each stock and date once
    is_early = np.arange(len(judged)) - first_rows(numbers[judged]) < _JUDGED_ROWS
    rows = rows.iloc[judged[is_early]].sort_values(["date", "number"])
    is_later_row = rows["stock"].duplicated()
    if not is_later_row.any():
        return rows[:_JUDGED_STOCKS]
    has_begun = rows["date"] <= rows["date"][is_later_row].min()
    stocks = rows["stock"][has_begun & rows["stock"].duplicated(keep=False)].drop_duplicates()[:_JUDGED_STOCKS]
    return rows[rows["stock"].isin(stocks)]


def _spacing(first: pd.DataFrame) -> _Spacing | None:
    """Return the usual gap, or the very first if that is longer, or None if no stock has two rows."""
    gaps = first.groupby("stock")["date"].diff().dt.days.dropna()
    if gaps.empty:
        return None
    usual = gaps.quantile(0.5, interpolation="lower")
    very_first = gaps.groupby(first["stock"]).first().quantile(0.5, interpolation="lower")
    if usual <= _DAILY.longest and gaps.min() == 1 and very_first <= _LONGEST_HOLIDAY:
        return _DAILY
    return next(spacing for spacing in _SLOWER if max(usual, very_first) <= spacing.longest)


def _slower_spacing(first: pd.DataFrame, of_file: _Spacing, last_date: pd.Timestamp) -> _Spacing | None:
    """Return the spacing of a column whose values begin like `first`, if it is slower than its file's."""
    own = _spacing(first)
    if own is None:  # a lone value's period is at least as long as the file goes on without another
        own = next(each for each in _SPACINGS if (last_date - first["date"].min()).days <= each.longest)
    elif first.groupby("stock")["place"].diff().median() < own.days / of_file.days / 2:
        return None  # it skips too few rows, so its gaps are stray blanks or the file's own
    return own if own.days > of_file.days else None
