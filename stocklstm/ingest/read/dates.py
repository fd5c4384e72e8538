"""Read a date column. The order of day and month is decided over all of its values at once.

A time of day matters only where it may move the date to another day.
"""

import datetime
import re
from contextlib import suppress

import numpy as np
import pandas as pd

from stocklstm.common.errors import UserError
from stocklstm.ingest.doubts import Doubt
from stocklstm.ingest.read.timestamps import SECONDS_IN_DAY, are_timestamps, seconds_since_1970

_FIRST_YEAR = 1700
_LAST_YEAR = 2199
_MOST_DAYS_FROM_EPOCH = 90_000  # about 250 years; a count beyond it is not a date

_ISO_DATE = re.compile(r"(1[789]|2[01])\d\d-\d\d-\d\d", re.ASCII)
# A time of day and all that follows it. It comes after a T, a space, or the colon of SAS's 02JAN2019:16:00.
_TIME = r"(?i:t|,?\s+|(?<=[a-z]{3}\d{4}):)\d{1,2}:\d\d.*$"
_WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?"
_ORDINAL_ENDING = r"(?<=\d)(st|nd|rd|th)\b"
_UTC_OFFSET = r"\s*(Z|[+-]\d\d:?\d\d)(?=$| \d{4}$)"
# Applied in order to lower-case text. They leave a day, a month and a year with a space between them.
_RESPELLINGS = (
    (f"{_TIME}|{_WEEKDAY}|{_ORDINAL_ENDING}", ""),
    (r"^'?(\d\d)[,. ]?(\d\d)(\d)[,. ]?(\d)(\d\d)([.,]0+)?$", r"\1\2 \3\4 \5"),  # 20190102, saved as a number
    (r"([a-z]{3})[a-z]*", r" \1 "),  # "january" becomes "jan"
    (r"[^a-z0-9]+", " "),
)
_UNAMBIGUOUS_PATTERNS = ("%Y %m %d", "%Y %b %d", "%b %d %Y", "%b %d %y", "%d %b %Y", "%d %b %y")
_MONTH_PATTERNS = ("%Y %m", "%m %Y", "%b %Y", "%B %Y", "%Y %b")
_MONTH_FIRST = "%m %d %Y"
_DAY_FIRST = "%d %m %Y"
_YEAR_FIRST = "%Y %m %d"
# The values of data.date_format that mean a count, and the day that each counts from.
_EPOCHS = {"excel": "1899-12-30", "sas": "1960-01-01", "unix": "1970-01-01"}

_SATURDAY = 5
_SUNDAY = 6
_EARLIEST_SHIFTED_MIDNIGHT = 10 * 60  # in minutes: midnight at UTC+14, the most eastern zone, is 10:00 in UTC
_CLOCK = (
    r"(?:T|\s|(?<=\d{4}):)(?P<hour>\d\d?):(?P<minute>\d\d)(?::[\d.]+)?\s*(?P<half>[AP]M)?\s*"
    r"(?P<utc>Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<offset_hours>\d\d):?(?P<offset_minutes>\d\d)?)?"
)


class AmbiguousDate(UserError):
    """The error for cells that are dates, but of which none tells the day from the month."""


def parse_dates(words: list[str], date_format: str | None, places: list[object]) -> np.ndarray:
    """Return the calendar day of each distinct spelling, as written: a time and a UTC offset are ignored.

    `places` says where each word stands in its file, for errors.
    """
    if not date_format and all(map(_ISO_DATE.fullmatch, words)):
        with suppress(ValueError):  # most dates are written so, and NumPy reads them many times faster
            return np.array(words, "datetime64[D]")

    text = pd.Series(words, dtype=object)
    date_format = _or_unix(date_format, words)
    if date_format:
        days = _in_given_format(text, date_format)
        _require_fit(days, date_format, words, places)
        return days.to_numpy("datetime64[D]")

    month_ends = _month_ends(text)
    if month_ends.notna().all():
        return month_ends.to_numpy("datetime64[D]")

    days_by_order = _in_each_order(text)
    _require_dates(days_by_order, words, places)
    _require_one_order(days_by_order, words, places)
    possible_orders = days_by_order.dropna(axis=1)
    _require_one_meaning(possible_orders, words, places)
    return possible_orders.iloc[:, 0].to_numpy("datetime64[D]")


def _or_unix(date_format: str | None, words: list[str]) -> str | None:
    return date_format or ("unix" if are_timestamps(words) else None)


def _require_fit(days: pd.Series, date_format: str, words: list[str], places: list[object]) -> None:
    misfits = days.isna()
    if misfits.any():
        i = misfits.argmax()
        raise UserError(f"{places[i]}: {words[i]!r} does not fit --data.date_format={date_format}. Mend one of them.")


def _require_dates(days_by_order: pd.DataFrame, words: list[str], places: list[object]) -> None:
    fits_no_order = days_by_order.isna().all(axis=1)
    if not fits_no_order.any():
        return
    i = fits_no_order.argmax()
    fix = "Mend it, or set --data.date_format to a pattern such as %d/%m/%Y"
    if words[i][:1].isdigit():
        fix += " or, for a count, to excel (days), sas (days) or unix (seconds or finer, from 1970)"
    raise UserError(f"{places[i]}: {words[i]!r} is not a date. {fix}.")


def _require_one_order(days_by_order: pd.DataFrame, words: list[str], places: list[object]) -> None:
    """Refuse dates that no single order of day, month and year fits."""
    misfits = days_by_order.isna()
    is_order_ruled_out = misfits.any()
    if not is_order_ruled_out.all():
        return
    first_misfit_of_each_order = sorted(misfits.idxmax().unique())
    earlier, later = first_misfit_of_each_order[-2:]  # the words that rule out the last two orders
    cause = f"{words[later]!r} has day and month in another order than {words[earlier]!r} ({places[earlier]})"
    raise UserError(f"{places[later]}: {cause}. Write all dates one way.")


def _require_one_meaning(possible_orders: pd.DataFrame, words: list[str], places: list[object]) -> None:
    """Refuse dates that several orders fit, unless those agree on the days."""
    disputed = possible_orders.min(axis=1) != possible_orders.max(axis=1)
    if not disputed.any():
        return
    i = disputed.argmax()
    patterns = list(possible_orders.columns)
    if not re.search(r"\d{4}", words[i]):
        patterns = [_with_short_year(pattern) for pattern in patterns]
    mark = next(character for character in words[i] if not character.isalnum())
    choices = " or ".join(pattern.replace(" ", mark) for pattern in patterns)
    fix = f"Set --data.date_format to {choices}."
    raise AmbiguousDate(f"{places[i]}: {words[i]!r} can be read more than one way. {fix}")


def _month_ends(words: pd.Series) -> pd.Series:
    """Return the month's last day for 201901, 2019-01, 2019m1, 01/2019, Jan 2019 or 2019Q1, and else NaT."""
    text = words.str.lower()
    text = text.str.replace(r"^(\d{4})(?:(\d\d)(?:\.0+)?|m(\d\d?))$", r"\1 \2\3", regex=True)
    text = text.str.replace(r"^(\d{4})\W?q([1-4])$", lambda found: f"{found[1]} {3 * int(found[2])}", regex=True)
    text = text.str.replace(r"[^a-z0-9]+", " ", regex=True)
    has_two_parts = text.str.count(" ") == 1
    months = _parse(text.where(has_two_parts), *_MONTH_PATTERNS)
    return _in_plausible_years(months + pd.offsets.MonthEnd(0))


def _in_each_order(words: pd.Series) -> pd.DataFrame:
    """Return a column for each order of day, month and year: the day that a word means in it, or NaT."""
    text = words.str.lower()
    for pattern, replacement in _RESPELLINGS:
        text = text.str.replace(pattern, replacement, regex=True)
    text = text.str.strip()

    without_time = words.str.replace(_TIME, "", regex=True)
    has_dots = without_time.str.contains(r"\d\s*\.")
    has_dashes = without_time.str.contains("-")

    certain = _parse(text, *_UNAMBIGUOUS_PATTERNS)
    # A date with dots, such as 01.02.2019, always has its day first.
    certain = certain.fillna(_parse_in_order(text.where(has_dots), _DAY_FIRST))

    undotted = text.mask(has_dots)
    days_by_order = {
        _MONTH_FIRST: _parse_in_order(undotted, _MONTH_FIRST),
        _DAY_FIRST: _parse_in_order(undotted, _DAY_FIRST),
        # People write 19-01-02 with the year first, but never 19/01/02.
        _YEAR_FIRST: _parse_in_order(undotted.where(has_dashes), _YEAR_FIRST),
    }
    return pd.DataFrame({order: _in_plausible_years(certain.fillna(days)) for order, days in days_by_order.items()})


def _in_given_format(words: pd.Series, date_format: str) -> pd.Series:
    if date_format in _EPOCHS:
        return _counted_from_epoch(words, date_format)
    if "%" not in date_format:  # pandas would guess, for "mixed" or "ISO8601"
        raise _bad_format(date_format, "it has no % code")
    if "%z" in date_format:  # pandas refuses offsets that differ, as they do between summer and winter
        words = words.str.replace(_UTC_OFFSET, "", regex=True)
        date_format = re.sub(r"\s*%z", "", date_format)
    if "%M" not in date_format:
        words = words.str.replace(_TIME, "", regex=True)
    try:
        return _parse(words, date_format)
    except (ValueError, re.error) as error:
        raise _bad_format(date_format, str(error)) from error


def _bad_format(date_format: str, cause: str) -> UserError:
    return UserError(f"--data.date_format is {date_format!r}: {cause}. Give a pattern such as %d/%m/%Y.")


def _counted_from_epoch(words: pd.Series, epoch: str) -> pd.Series:
    if epoch == "unix":
        days = seconds_since_1970(list(words)) // SECONDS_IN_DAY
    else:
        days = pd.to_numeric(words, errors="coerce") // 1  # the fraction is the time of day
    days = days.where(days.abs() < _MOST_DAYS_FROM_EPOCH)
    return pd.to_datetime(days, unit="D", origin=_EPOCHS[epoch])


def _in_plausible_years(days: pd.Series) -> pd.Series:
    return days.where(days.dt.year.between(_FIRST_YEAR, _LAST_YEAR))


def _with_short_year(pattern: str) -> str:
    return pattern.replace("%Y", "%y")


def _parse_in_order(text: pd.Series, order: str) -> pd.Series:
    return _parse(text, order, _with_short_year(order))


def _parse(text: pd.Series, *patterns: str) -> pd.Series:
    """Return each word's day by the first pattern that fits it, or NaT."""
    text = text.mask(text.isin(["now", "today"]))  # pandas reads these with any pattern
    days = pd.Series(pd.NaT, text.index, "datetime64[s]")
    for pattern in patterns:
        unread = text[days.isna()].dropna()
        if unread.empty:
            break
        found = pd.to_datetime(unread, format=pattern, errors="coerce").dropna()
        if "%y" in pattern and len(found):
            found = _in_latest_past_century(found)
        days[found.index] = found.dt.tz_localize(None).dt.normalize()
    return days


def _in_latest_past_century(days: pd.Series) -> pd.Series:
    """Read each two-digit year as the latest one that is not in the future."""
    this_year = datetime.date.today().year
    return days.map(lambda day: day.replace(year=this_year - (this_year - day.year) % 100))


def in_timezone(days: np.ndarray, words: list[str], date_format: str | None, timezone: str) -> np.ndarray:
    """Return each moment's day in `timezone`. A time without an offset is UTC, but a bare midnight is only a date."""
    times, offsets = _times_and_offsets(words, date_format)
    minutes_in_utc = times.fillna(0) - offsets.fillna(0)
    moments = pd.Series(days) + pd.to_timedelta(minutes_in_utc, "min")
    local_moments = moments.dt.tz_localize("UTC").dt.tz_convert(timezone).dt.tz_localize(None)
    is_moment = (times > 0) | offsets.notna()
    return np.where(is_moment, local_moments.to_numpy("datetime64[D]"), days)


def shifted_dates_doubt(days: np.ndarray, words: list[str], date_format: str | None, how: str) -> Doubt | None:
    """Return a doubt if the dates seem a day early. `how` shows the user how to name a time zone.

    No reading is safe, since some exchanges do trade from Sunday to Thursday.
    """
    has_times = _or_unix(date_format, words) == "unix" or any(":" in word for word in words)
    if not has_times or not _looks_shifted(days, words, date_format):
        return None
    finding = (
        f"Times such as {words[0]!r} fall on the evening before a market day or a month, as when local midnight is "
        "saved in UTC. Every date is then a day early, and knows the next day."
    )
    return Doubt("timezone", finding, f"Name the exchange's zone, or UTC if the dates are right, as in {how}")


def are_different_times(words: list[str], date_format: str | None) -> bool:
    """Return whether the spellings of one day name several times. A bare date, or midnight, means the whole day."""
    times, offsets = _times_and_offsets(words, date_format)
    in_utc = (times - offsets.fillna(0))[times > 0]
    return bool(times[times > 0].nunique() > 1 and in_utc.nunique() > 1)


def _looks_shifted(days: np.ndarray, words: list[str], date_format: str | None) -> bool:
    """Return whether local midnights seem to be written in UTC, where east of Greenwich they fall a day early.

    Mondays then become Sundays while no Saturdays appear, and the first of each month becomes the last of another.
    """
    calendar = pd.Series(days).dt
    times, _ = _times_and_offsets(words, date_format)
    is_late = times >= _EARLIEST_SHIFTED_MIDNIGHT
    sundays = int(((calendar.day_of_week == _SUNDAY) & is_late).sum())
    saturdays = int((calendar.day_of_week == _SATURDAY).sum())

    mondays_moved_back = sundays > 0.02 * len(days) and sundays > 4 * saturdays
    month_starts_moved_back = len(days) > 5 and sundays > 0 and is_late.all() and calendar.is_month_end.all()
    return bool(mondays_moved_back or month_starts_moved_back)


def _times_and_offsets(words: list[str], date_format: str | None) -> tuple[pd.Series, pd.Series]:
    """Return each word's time of day and its UTC offset, both in minutes, and NaN where it has none."""
    text = pd.Series(words, dtype=object)
    if _or_unix(date_format, words) == "unix":
        times = seconds_since_1970(words) % SECONDS_IN_DAY // 60
        return times, pd.Series(0.0, text.index)
    clock = text.str.upper().str.extract(_CLOCK)
    return _minutes_since_midnight(clock), _offset_in_minutes(clock)


def _minutes_since_midnight(clock: pd.DataFrame) -> pd.Series:
    hour = pd.to_numeric(clock["hour"])
    hour_by_am_or_pm = hour % 12 + 12 * (clock["half"] == "PM")
    hour = hour.where(clock["half"].isna(), hour_by_am_or_pm)
    return hour * 60 + pd.to_numeric(clock["minute"])


def _offset_in_minutes(clock: pd.DataFrame) -> pd.Series:
    hours = pd.to_numeric(clock["offset_hours"])
    minutes = pd.to_numeric(clock["offset_minutes"]).fillna(0)
    offset = hours * 60 + minutes
    offset = offset.where(clock["sign"] != "-", -offset)
    is_utc = clock["utc"].notna() & offset.isna()
    return offset.mask(is_utc, 0)
