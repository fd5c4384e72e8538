"""Count market days."""

import numpy as np


def market_clock(calendar: np.ndarray) -> np.ndarray:
    """A running number for each date of the calendar, which is the set of dates on which any stock has a row.

    It rises by one a date. Where the whole file has a hole, over ten times its usual step, the weekdays
    in the hole count too: otherwise a file of one stock could never show a gap.
    """
    if len(calendar) < 2:
        return np.zeros(len(calendar), np.int64)
    apart = np.diff(calendar).astype(np.int64)
    usual = np.median(apart[:60])  # from the start alone, so that later rows change nothing earlier
    steps = np.where(apart > 10 * usual, np.ceil(apart / usual * 5 / 7), 1)
    return np.append(0, np.cumsum(steps)).astype(np.int64)
