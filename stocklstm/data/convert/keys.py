"""One integer for a stock and a day, which sorts by stock and then by day."""

import numpy as np

_DAY_BITS = 32


def stock_day_keys(stock: np.ndarray, day: np.ndarray) -> np.ndarray:
    return (stock.astype(np.int64) << _DAY_BITS) + day


def stock_of(keys: np.ndarray) -> np.ndarray:
    return keys >> _DAY_BITS


def day_of(keys: np.ndarray) -> np.ndarray:
    return keys & ((1 << _DAY_BITS) - 1)
