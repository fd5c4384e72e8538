"""Read a date column. The order of day and month is decided over all of its values at once."""

import datetime
import re
from collections.abc import Callable

import numpy as np

from stocklstm.errors import UserError

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_TIME = re.compile(r"(t|,?\s+|(?<=[a-z]{3}\d{4}):)\d{1,2}:\d\d.*$")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+")
_EPOCHS = {"excel": datetime.date(1899, 12, 30), "sas": datetime.date(1960, 1, 1), "unix": datetime.date(1970, 1, 1)}
_PATTERNS = {"mdy": "%m{0}%d{0}{1}", "dmy": "%d{0}%m{0}{1}", "ymd": "{1}{0}%m{0}%d"}


def parse_dates(words: list[str], date_format: str | None, place: Callable[[int], str]) -> np.ndarray:
    """The calendar day of each distinct spelling, as written: a time and a UTC offset are ignored."""
    if date_format:
        return np.array([_by_format(word, date_format, place, i) for i, word in enumerate(words)], "datetime64[D]")
    readings = [_readings(word) for word in words]
    orders, witness = set(_PATTERNS), 0
    for i, (word, reading) in enumerate(zip(words, readings, strict=True)):
        if not reading:
            counts = " or, for a count of days or seconds, to excel, sas or unix" if word[:1].isdigit() else ""
            raise UserError(
                f"{place(i)}: {word!r} is not a date. Mend it, or set --data.date_format to a pattern "
                f"such as %d/%m/%Y{counts}."
            )
        if not orders & reading.keys():
            raise UserError(
                f"{place(i)}: {word!r} has day and month in another order than {words[witness]!r} "
                f"({place(witness)}). Write all dates one way."
            )
        if orders - reading.keys():
            orders, witness = orders & reading.keys(), i
    for i, reading in enumerate(readings):
        if len({reading[order] for order in orders}) > 1:
            mark = next(character for character in words[i] if not character.isalnum())
            year = "%Y" if re.search(r"\d{4}", words[i]) else "%y"
            choices = " or ".join(_PATTERNS[order].format(mark, year) for order in _PATTERNS if order in orders)
            raise UserError(
                f"{place(i)}: {words[i]!r} can be read more than one way. Set --data.date_format to {choices}."
            )
    return np.array([reading[min(orders)] for reading in readings], "datetime64[D]")


def _readings(word: str) -> dict[str, datetime.date]:
    """The day that `word` means under each order that it allows."""
    text = _WEEKDAY.sub("", _TIME.sub("", word.lower())).lstrip("'")
    if re.fullmatch(r"(\d{8}|\d\d([,. ]\d{3}){2})([.,]0+)?", text):
        digits = re.sub(r"\D", "", text)
        text = f"{digits[:4]}-{digits[4:6]}-{digits[6:8]}"
    parts = re.findall(r"\d+|[a-z]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text))
    if len(parts) != 3:
        return {}
    if len(parts[0]) == 4 and parts[0].isdigit():
        certain = "ymd"
    elif parts[0].isalpha():
        certain = "mdy"
    elif parts[1].isalpha() or "." in text:
        certain = "dmy"
    else:
        orders = ["mdy", "dmy", "ymd"] if "-" in text else ["mdy", "dmy"]
        return {order: day for order in orders if (day := _day(dict(zip(order, parts, strict=True))))}
    day = _day(dict(zip(certain, parts, strict=True)))
    return dict.fromkeys(_PATTERNS, day) if day else {}


def _day(parts: dict[str, str]) -> datetime.date | None:
    year, month = parts["y"], parts["m"]
    if month.isalpha() and len(month) >= 3:
        month = next((str(i) for i, name in enumerate(_MONTHS, start=1) if name.startswith(month)), month)
    try:
        if len(year) == 2:
            return _in_the_past(datetime.date(2000 + int(year), int(month), int(parts["d"])))
        return datetime.date(int(year), int(month), int(parts["d"])) if 1700 <= int(year) < 2200 else None
    except (ValueError, OverflowError):
        return None


def _in_the_past(day: datetime.date) -> datetime.date:
    """A two-digit year is the latest one that is not in the future."""
    year = datetime.date.today().year
    return day.replace(year=year - (year - day.year) % 100)


def _by_format(word: str, date_format: str, place: Callable[[int], str], index: int) -> datetime.date:
    try:
        if date_format in _EPOCHS:
            return _EPOCHS[date_format] + datetime.timedelta(float(word) // (86400 if date_format == "unix" else 1))
        text = word if "%M" in date_format else _TIME.sub("", word.lower())
        day = datetime.datetime.strptime(text, date_format).date()
        return _in_the_past(day) if "%y" in date_format else day
    except (ValueError, OverflowError, re.error):
        cause = f"{word!r} does not fit --data.date_format={date_format}"
        raise UserError(f"{place(index)}: {cause}. Mend one or the other.") from None
