"""Find the table's dates, and the period between them."""

from dataclasses import dataclass

import numpy as np

from stocklstm.compat.reading import Fault
from stocklstm.data.convert.job import Job
from stocklstm.data.convert.keys import day_of, stock_day_keys, stock_of
from stocklstm.data.convert.staging.records import Staged
from stocklstm.data.external_sort import group_starts
from stocklstm.data.periods import Period, period_dates
from stocklstm.data.read.dates import parse_dates
from stocklstm.data.read.times import in_timezone, shifted_dates_warning
from stocklstm.data.read.vocabulary import Vocabulary

_LEAST_DAYS_IN_PERIOD = 5  # rows that are fewer days apart are never grouped into periods


@dataclass(frozen=True)
class Calendar:
    dates: np.ndarray  # sorted and distinct. A `day` is an index into them.
    day_of_code: np.ndarray  # the day of each of the records' date codes
    period: Period
    moved_rows: int = 0  # rows that were given the date of their period in place of their own


def find_calendar(staged: Staged, job: Job) -> Calendar:
    dates, day_of_code = np.unique(_date_of_each_code(staged.dates, job), return_inverse=True)
    period_date, rows_on_date = _period_of_each_date(staged, dates, day_of_code)
    period = Period.of(np.unique(period_date))
    moved_rows = int(rows_on_date[period_date != dates].sum())
    if not moved_rows or job.rules.keeps(Fault.STRAY_DATES_ARE_PERIODS, period=period.name):
        return Calendar(dates, day_of_code, period)
    dates, day_of_code = np.unique(period_date[day_of_code], return_inverse=True)
    return Calendar(dates, day_of_code, period, moved_rows)


def _date_of_each_code(spellings: Vocabulary, job: Job) -> np.ndarray:
    words = spellings.words
    date_format = job.options.date_format
    dates = parse_dates(words, date_format, spellings.places)
    if job.options.timezone:
        return in_timezone(dates, words, date_format, job.options.timezone)
    warning = shifted_dates_warning(dates, words, date_format, "an option such as --data.timezone=Asia/Tokyo")
    if warning:
        job.warnings.append(warning)
    return dates


def _period_of_each_date(staged: Staged, dates: np.ndarray, day_of_code: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The date of each date's period, and each date's number of rows.

    In a daily file each date is its own period. The first chunk shows that, and then the rows are not counted.
    """
    rows_on_date = np.zeros(len(dates), np.int64)
    # For each date, the first later day on which any of its stocks has a row. `len(dates)` stands for none.
    earliest_next_day = np.full(len(dates), len(dates))
    gaps = []  # calendar days between two rows of a stock
    for number, records in enumerate(staged.records.chunks()):
        keys = np.sort(stock_day_keys(records["stock"], day_of_code[records["date"]]))
        keys = keys[group_starts(keys)]  # np.unique is many times slower
        day = day_of(keys)
        rows_with_next = np.flatnonzero(np.diff(stock_of(keys)) == 0)  # all but each stock's last
        this_day = day[rows_with_next]
        next_day = day[rows_with_next + 1]
        gaps.append((dates[next_day] - dates[this_day]).astype(np.int32))
        if number == 0 and len(rows_with_next) and np.median(gaps[0]) < _LEAST_DAYS_IN_PERIOD:
            return dates, rows_on_date
        rows_on_date += np.bincount(day, minlength=len(dates))
        np.minimum.at(earliest_next_day, this_day, next_day)

    all_gaps = np.concatenate(gaps)
    spacing = float(np.median(all_gaps)) if len(all_gaps) else 0
    if spacing < _LEAST_DAYS_IN_PERIOD:
        return dates, rows_on_date
    return period_dates(dates, rows_on_date, earliest_next_day, spacing), rows_on_date
