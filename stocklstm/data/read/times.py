"""The time of day in a date's cell. It matters only where it may move the date to another day."""

import numpy as np
import pandas as pd

SECONDS_IN_DAY = 86_400
_SATURDAY = 5
_SUNDAY = 6
_EARLIEST_SHIFTED_MIDNIGHT = 10 * 60  # in minutes: midnight at UTC+14, the most eastern zone, is 10:00 in UTC
_CLOCK = (
    r"(?:T|\s|(?<=\d{4}):)(?P<hour>\d\d?):(?P<minute>\d\d)(?::[\d.]+)?\s*(?P<half>[AP]M)?\s*"
    r"(?P<utc>Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<offset_hours>\d\d):?(?P<offset_minutes>\d\d)?)?"
)


def in_timezone(days: np.ndarray, words: list[str], date_format: str | None, timezone: str) -> np.ndarray:
    """The day in `timezone` at each moment. A time without an offset is UTC, but a bare midnight is only a date."""
    times, offsets = _times_and_offsets(words, date_format)
    minutes_in_utc = times.fillna(0) - offsets.fillna(0)
    moments = pd.Series(days) + pd.to_timedelta(minutes_in_utc, "min")
    local_moments = moments.dt.tz_localize("UTC").dt.tz_convert(timezone).dt.tz_localize(None)
    is_moment = (times > 0) | offsets.notna()
    return np.where(is_moment, local_moments.to_numpy("datetime64[D]"), days)


def shifted_dates_warning(days: np.ndarray, words: list[str], date_format: str | None, how: str) -> str | None:
    """`how` says where the zone is named."""
    if not _looks_shifted(days, words, date_format):
        return None
    return (
        f"times such as {words[0]!r} fall on the evening before a market day or a month. If local midnight was "
        f"saved as UTC, dates are a day early: name the exchange's zone with {how}."
    )


def are_different_times(words: list[str], date_format: str | None) -> bool:
    """Of the spellings of one day. A bare date, or its midnight, stands for the whole day."""
    times, offsets = _times_and_offsets(words, date_format)
    in_utc = (times - offsets.fillna(0))[times > 0]
    return bool(times[times > 0].nunique() > 1 and in_utc.nunique() > 1)


def _looks_shifted(days: np.ndarray, words: list[str], date_format: str | None) -> bool:
    """Whether local midnights seem to have been written in UTC, where east of Greenwich they fall on the day before.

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


def unix_seconds(words: pd.Series) -> pd.Series:
    """Many programs count milliseconds. As seconds, those would lie thousands of years ahead."""
    counts = pd.to_numeric(words, errors="coerce")
    are_milliseconds = counts.abs().max() > 1e11
    return counts // 1000 if are_milliseconds else counts


def _times_and_offsets(words: list[str], date_format: str | None) -> tuple[pd.Series, pd.Series]:
    """Each word's time of day and its UTC offset, both in minutes. NaN where it has none."""
    text = pd.Series(words, dtype=object)
    if date_format == "unix":
        times = unix_seconds(text) % SECONDS_IN_DAY // 60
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
