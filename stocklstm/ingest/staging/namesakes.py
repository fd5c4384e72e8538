"""Tell two stocks whose tickers differ only by case, as QZpA and QZPA do, from one stock that is spelled two ways."""

from collections.abc import Iterator

import numpy as np

from stocklstm.ingest.external_sort import groups

_ENOUGH_DATES = 20
_ROUNDING = 1e-4


def find_namesakes(records: np.ndarray) -> Iterator[list[int]]:
    """Yield the spellings of each stock that shares its `stock` code with an earlier one. It takes whole stocks."""
    for rows in groups(records, "stock"):
        by_spelling = {int(code): rows[rows["spelling"] == code] for code in np.unique(rows["spelling"])}
        stocks: list[list[int]] = []
        for code, own_rows in by_spelling.items():
            same = next((each for each in stocks if not _are_two_stocks(by_spelling[each[0]], own_rows)), None)
            if same:
                same.append(code)
            else:
                stocks.append([code])
        yield from stocks[1:]


def _are_two_stocks(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether they trade side by side, with mostly other values.

    Two downloads of one stock share only a few dates at their seam, or differ only in the adjusted close.
    """
    dates, in_first, in_second = np.intersect1d(first["date"], second["date"], return_indices=True)
    if len(dates) < max(2, min(_ENOUGH_DATES, len(first) / 2, len(second) / 2)):
        return False
    ours, theirs = first["values"][in_first], second["values"][in_second]
    is_known = ~np.isnan(ours) & ~np.isnan(theirs)
    differs = is_known & ~np.isclose(ours, theirs, rtol=_ROUNDING, atol=0)
    is_telling = differs.any(axis=0) | (ours != ours[0]).any(axis=0)  # unlike a dividend that is always 0
    return bool(differs.sum() > is_known[:, is_telling].sum() / 2)
