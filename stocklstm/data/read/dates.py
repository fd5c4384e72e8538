"""Read a date column. The order of day and month is decided over all of its values at once."""

import datetime
import re

import numpy as np
import pandas as pd

from stocklstm.errors import UserError

_TIME = r"(?i:t|,?\s+|(?<=[a-z]{3}\d{4}):)\d{1,2}:\d\d.*$"
_CLOCK = (
    r"(?:T|\s|(?<=\d{4}):)(?P<hour>\d\d?):(?P<minute>\d\d)(?::[\d.]+)?\s*(?P<half>[AP]M)?\s*"
    r"(?P<utc>Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?"
)
_OFFSET = r"\s*(Z|[+-]\d\d:?\d\d)(?=$| \d{4}$)"
# Applied in order to lower-case text. They leave a day, a month and a year with a space between them.
_RESPELLINGS = (
    (rf"{_TIME}|^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?|(?<=\d)(st|nd|rd|th)\b", ""),
    (r"^'?(\d\d)[,. ]?(\d\d)(\d)[,. ]?(\d)(\d\d)([.,]0+)?$", r"\1\2 \3\4 \5"),  # 20190102, saved as a number
    (r"([a-z]{3})[a-z]*", r" \1 "),
    (r"[^a-z0-9]+", " "),
)
_CERTAIN = ("%Y %m %d", "%Y %b %d", "%b %d %Y", "%b %d %y", "%d %b %Y", "%d %b %y")
_ORDERS = {"%m %d %Y": "%m %d %y", "%d %m %Y": "%d %m %y", "%Y %m %d": "%y %m %d"}  # with a long and a short year
_EPOCHS = {"excel": ("1899-12-30", 1), "sas": ("1960-01-01", 1), "unix": ("1970-01-01", 86400)}  # origin, units a day


def parse_dates(words: list[str], date_format: str | None, places: list[object]) -> np.ndarray:
    """The calendar day of each distinct spelling, as written: a time and a UTC offset are ignored."""
    text = pd.Series(words, dtype=object)
    if not date_format and (months := _month_ends(text)).notna().all():
        return months.to_numpy("datetime64[D]")
    days = _as_given(text, date_format).to_frame() if date_format else _in_each_order(text)
    for i in np.flatnonzero(days.isna().all(axis=1)):
        if date_format:
            fix = "Mend one of them."
            raise UserError(f"{places[i]}: {words[i]!r} does not fit --data.date_format={date_format}. {fix}")
        counts = " or, for a count of days or seconds, to excel, sas or unix" if words[i][:1].isdigit() else ""
        fix = f"Mend it, or set --data.date_format to a pattern such as %d/%m/%Y{counts}."
        raise UserError(f"{places[i]}: {words[i]!r} is not a date. {fix}")
    if (orders := days.dropna(axis=1)).empty:
        witness, i = sorted(days.isna().idxmax().unique())[-2:]  # the dates that rule out the last two orders
        cause = f"{words[i]!r} has day and month in another order than {words[witness]!r} ({places[witness]})"
        raise UserError(f"{places[i]}: {cause}. Write all dates one way.")
    for i in np.flatnonzero(orders.min(axis=1) != orders.max(axis=1)):
        mark = next(character for character in words[i] if not character.isalnum())
        patterns = [order if re.search(r"\d{4}", words[i]) else _ORDERS[order] for order in orders]
        choices = " or ".join(pattern.replace(" ", mark) for pattern in patterns)
        fix = f"Set --data.date_format to {choices}."
        raise UserError(f"{places[i]}: {words[i]!r} can be read more than one way. {fix}")
    return orders.iloc[:, 0].to_numpy("datetime64[D]")


def in_timezone(days: np.ndarray, words: list[str], date_format: str | None, timezone: str) -> np.ndarray:
    """The day in `timezone` at each moment. A time without an offset is UTC, but a bare midnight is only a date."""
    times, offsets = _times_of_day(words, date_format)
    moments = pd.Series(days) + pd.to_timedelta(times.fillna(0) - offsets.fillna(0), "min")
    local = moments.dt.tz_localize("UTC").dt.tz_convert(timezone).dt.tz_localize(None).to_numpy("datetime64[D]")
    return np.where((times > 0) | offsets.notna(), local, days)


def looks_shifted(days: np.ndarray, words: list[str], date_format: str | None) -> bool:
    """Local midnight east of Greenwich is the evening before in UTC. That gives Sundays, but no Saturdays."""
    weekday, evening = pd.Series(days).dt.day_of_week, _times_of_day(words, date_format)[0] >= 600
    sundays = int(((weekday == 6) & evening).sum())
    were_month_starts = len(days) > 5 and evening.all() and pd.Series(days).dt.is_month_end.all() and sundays > 0
    return were_month_starts or (sundays > 0.02 * len(days) and sundays > 4 * (weekday == 5).sum())


def _times_of_day(words: list[str], date_format: str | None) -> tuple[pd.Series, pd.Series]:
    """Each word's time and its UTC offset, in minutes. NaN where it has none."""
    text = pd.Series(words, dtype=object)
    if date_format == "unix":
        return _seconds(text) % 86400 // 60, pd.Series(0.0, text.index)
    parts = text.str.upper().str.extract(_CLOCK)
    hour = pd.to_numeric(parts.hour)
    hour = hour.where(parts.half.isna(), hour % 12 + 12 * (parts.half == "PM"))
    offset = pd.to_numeric(parts.hours) * 60 + pd.to_numeric(parts.minutes).fillna(0)
    offset = offset.where(parts.sign != "-", -offset).mask(parts.utc.notna() & offset.isna(), 0)
    return hour * 60 + pd.to_numeric(parts.minute), offset


def _seconds(words: pd.Series) -> pd.Series:
    """Many programs count milliseconds. As seconds, those would lie thousands of years ahead."""
    counts = pd.to_numeric(words, errors="coerce")
    return counts // 1000 if counts.abs().max() > 1e11 else counts


def _month_ends(words: pd.Series) -> pd.Series:
    """201901, 2019-01, 2019m1, 01/2019 and Jan 2019 all mean the month's last day."""
    text = words.str.lower().str.replace(r"^(\d{4})(?:(\d\d)(?:\.0+)?|m(\d\d?))$", r"\1 \2\3", regex=True)
    text = text.str.replace(r"[^a-z0-9]+", " ", regex=True)
    months = _parse(text.where(text.str.count(" ") == 1), "%Y %m", "%m %Y", "%b %Y", "%B %Y", "%Y %b")
    return (months + pd.offsets.MonthEnd(0)).where(months.dt.year.between(1700, 2199))


def _in_each_order(words: pd.Series) -> pd.DataFrame:
    """A column for each order of day, month and year: the day that a word means in it, or NaT."""
    text = words.str.lower()
    for pattern, replacement in _RESPELLINGS:
        text = text.str.replace(pattern, replacement, regex=True)
    text, plain = text.str.strip(), words.str.replace(_TIME, "", regex=True)
    # With dots the day always comes first, and a short year comes first only with dashes.
    dotted = plain.str.contains(r"\d\s*\.")
    certain = _parse(text, *_CERTAIN).fillna(_parse(text.where(dotted), "%d %m %Y", "%d %m %y"))
    undotted = text.mask(dotted)
    allowed = undotted, undotted, undotted.where(plain.str.contains("-"))
    pairs = zip(_ORDERS, allowed, strict=True)
    days = {order: certain.fillna(_parse(each, order, _ORDERS[order])) for order, each in pairs}
    return pd.DataFrame(days).apply(lambda day: day.where(day.dt.year.between(1700, 2199)))


def _as_given(words: pd.Series, date_format: str) -> pd.Series:
    if date_format in _EPOCHS:
        origin, units = _EPOCHS[date_format]
        days = (_seconds(words) if date_format == "unix" else pd.to_numeric(words, errors="coerce")) // units
        return pd.to_datetime(days.where(days.abs() < 90_000), unit="D", origin=origin)
    try:
        if "%" not in date_format:  # pandas would guess, for "mixed" or "ISO8601"
            raise ValueError("it has no % code")
        if "%z" in date_format:
            words, date_format = words.str.replace(_OFFSET, "", regex=True), re.sub(r"\s*%z", "", date_format)
        return _parse(words if "%M" in date_format else words.str.replace(_TIME, "", regex=True), date_format)
    except (ValueError, re.error) as error:
        raise UserError(f"--data.date_format is {date_format!r}: {error}. Give a pattern such as %d/%m/%Y.") from error


def _parse(text: pd.Series, *patterns: str) -> pd.Series:
    """By the first pattern that fits. A two-digit year is the latest one that is not in the future."""
    days, this_year = pd.Series(pd.NaT, text.index, "datetime64[s]"), datetime.date.today().year
    text = text.mask(text.isin(["now", "today"]))  # pandas reads these with any pattern
    for pattern in patterns:
        found = pd.to_datetime(text[days.isna()].dropna(), format=pattern, errors="coerce").dropna()
        if "%y" in pattern and len(found):
            found = found.map(lambda day: day.replace(year=this_year - (this_year - day.year) % 100))
        days[found.index] = found.dt.tz_localize(None).dt.normalize()
    return days
