"""Read moments that are counted from 1970, in seconds, milliseconds, microseconds or nanoseconds."""

import re
import time
from decimal import Decimal

import numpy as np
import pandas as pd

SECONDS_IN_DAY = 86_400
_QUARTER_HOUR = 900  # midnight in any zone is a multiple of it, and so are the usual opens and closes
_MARCH_1973 = 1e8  # in seconds. Smaller numbers may be 20190102, or counts of days.
_JANUARY_1970 = 31 * SECONDS_IN_DAY
_TOO_LATE = 1e11  # as seconds this is thousands of years ahead, so it is in a finer unit
_FRIDAY = 4
_SUNDAY = 6
_NUMBER = re.compile(r"[-+]?\d{1,20}(\.\d*)?(e[-+]?\d\d?)?", re.IGNORECASE | re.ASCII)
_GROUPED = re.compile(r"(?P<whole>-?\d{1,3}([,. '\u00a0\u202f]\d{3}){2,})([.,]0{1,2})?")
_DATE_AND_HOUR = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])([01]\d|2[0-3])\d*(\.0+)?")  # as 201901021600


def seconds_since_1970(words: list[str]) -> pd.Series:
    """Return each count as whole seconds, or NaN where a word is no number. Its unit is told by its size."""
    counts = [_count(word) for word in words]
    unit = _unit_of(max((abs(count) for count in counts if count is not None), default=Decimal(0)))
    seconds = _in_seconds(counts, [unit] * len(counts))
    # Where a file changes its unit, the coarser counts land in January 1970, years away from any other.
    size = seconds.abs()
    if (size < _JANUARY_1970).any() and not size.between(_JANUARY_1970, _MARCH_1973).any():
        return _in_seconds(counts, [_unit_of(abs(count or Decimal(0))) for count in counts])
    return seconds


def are_timestamps(words: list[str]) -> bool:
    """Return whether the words are counts from 1970, and cannot well be anything else."""
    if not words or _count(words[0]) is None or all(map(_DATE_AND_HOUR.fullmatch, words)):
        return False
    seconds = seconds_since_1970(words)
    next_year = time.time() + 366 * SECONDS_IN_DAY
    if seconds.isna().any() or seconds.abs().max() < _MARCH_1973 or seconds.max() > next_year:
        return False
    return not _may_count_from_1960(seconds) and not _are_rounded(seconds)


def are_on_quarter_hours(words: list[str]) -> bool:
    """Return whether counts are as round as a daily bar's times are. Ids and volumes of the same size are not."""
    return bool((seconds_since_1970(words) % _QUARTER_HOUR == 0).all())


def _may_count_from_1960(seconds: pd.Series) -> bool:
    """Return whether the days run from Sunday to Thursday, as weekdays do if they are SAS's or Stata's datetimes.

    Local midnights that were saved in UTC do so too, but they are late in the day, and get a doubt of their own.
    """
    weekday = (seconds // SECONDS_IN_DAY + 3) % 7
    is_early = seconds % SECONDS_IN_DAY < SECONDS_IN_DAY * 10 / 24
    return bool(((weekday == _SUNDAY) & is_early).any() and not (weekday == _FRIDAY).any() and weekday.nunique() > 3)


def _are_rounded(seconds: pd.Series) -> bool:
    """Return whether the counts have only six digits, as in a spreadsheet's 1.54639E+12. That can change the day."""
    return bool((seconds % 1000 == 0).all() and (seconds % _QUARTER_HOUR != 0).any())


def _count(word: str) -> Decimal | None:
    """Read a number exactly. As a float, the last nanosecond of a day would be the next day."""
    grouped = _GROUPED.fullmatch(word)
    plain = re.sub(r"[^-\d]", "", grouped["whole"]) if grouped else word.replace(",", ".")
    return Decimal(plain) if _NUMBER.fullmatch(plain) else None


def _unit_of(size: Decimal) -> int:
    """Return how many of a count's units make a second."""
    return next((unit for unit in (1, 10**3, 10**6) if size < _TOO_LATE * unit), 10**9)


def _in_seconds(counts: list[Decimal | None], units: list[int]) -> pd.Series:
    seconds = [np.nan if count is None else int(count) // unit for count, unit in zip(counts, units, strict=True)]
    return pd.Series(seconds, dtype=float)
