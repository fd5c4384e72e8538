"""Read a date column. The order of day and month is decided over all of its values at once."""

import datetime
import re

import numpy as np
import pandas as pd

from stocklstm.data.read.times import SECONDS_IN_DAY, unix_seconds
from stocklstm.errors import UserError

_FIRST_YEAR = 1700
_LAST_YEAR = 2199
_MOST_DAYS_FROM_EPOCH = 90_000  # about 250 years; a count beyond it is not a date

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


class AmbiguousDate(UserError):
    """The cells are dates, but none of them tells the day from the month."""


def parse_dates(words: list[str], date_format: str | None, places: list[object]) -> np.ndarray:
    """The calendar day of each distinct spelling, as written: a time and a UTC offset are ignored.

    `places` says where each word stands in its file, for errors.
    """
    text = pd.Series(words, dtype=object)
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
        fix += " or, for a count of days or seconds, to excel, sas or unix"
    raise UserError(f"{places[i]}: {words[i]!r} is not a date. {fix}.")


def _require_one_order(days_by_order: pd.DataFrame, words: list[str], places: list[object]) -> None:
    """Some order of day, month and year must fit every word."""
    misfits = days_by_order.isna()
    is_order_ruled_out = misfits.any()
    if not is_order_ruled_out.all():
        return
    first_misfit_of_each_order = sorted(misfits.idxmax().unique())
    earlier, later = first_misfit_of_each_order[-2:]  # the words that rule out the last two orders
    cause = f"{words[later]!r} has day and month in another order than {words[earlier]!r} ({places[earlier]})"
    raise UserError(f"{places[later]}: {cause}. Write all dates one way.")


def _require_one_meaning(possible_orders: pd.DataFrame, words: list[str], places: list[object]) -> None:
    """If several orders fit every word, they must agree on the days."""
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
    """201901, 2019-01, 2019m1, 01/2019 and Jan 2019 mean the month's last day, and 2019Q1 March's. Else NaT."""
    text = words.str.lower()
    text = text.str.replace(r"^(\d{4})(?:(\d\d)(?:\.0+)?|m(\d\d?))$", r"\1 \2\3", regex=True)
    text = text.str.replace(r"^(\d{4})\W?q([1-4])$", lambda found: f"{found[1]} {3 * int(found[2])}", regex=True)
    text = text.str.replace(r"[^a-z0-9]+", " ", regex=True)
    has_two_parts = text.str.count(" ") == 1
    months = _parse(text.where(has_two_parts), *_MONTH_PATTERNS)
    return _in_plausible_years(months + pd.offsets.MonthEnd(0))


def _in_each_order(words: pd.Series) -> pd.DataFrame:
    """A column for each order of day, month and year: the day that a word means in it, or NaT."""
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
        seconds = unix_seconds(words)
        days = seconds // SECONDS_IN_DAY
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
    """Each word's day by the first pattern that fits it, or NaT."""
    text = text.mask(text.isin(["now", "today"]))  # pandas reads these with any pattern
    days = pd.Series(pd.NaT, text.index, "datetime64[s]")
    for pattern in patterns:
        unread = text[days.isna()].dropna()
        found = pd.to_datetime(unread, format=pattern, errors="coerce").dropna()
        if "%y" in pattern and len(found):
            found = _in_latest_past_century(found)
        days[found.index] = found.dt.tz_localize(None).dt.normalize()
    return days


def _in_latest_past_century(days: pd.Series) -> pd.Series:
    """A two-digit year is the latest one that is not in the future."""
    this_year = datetime.date.today().year
    return days.map(lambda day: day.replace(year=this_year - (this_year - day.year) % 100))
