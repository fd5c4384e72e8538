"""What the report selects stocks by, as it was known on each row's date: price, traded value and industry."""

import numpy as np

from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.history import History
from stocklstm.data.convert.roles import Roles, find_roles
from stocklstm.data.read.header import Header

_ROWS_OF_TRADED_VALUE = 20  # one day's volume is too noisy to stand for a stock's size


def trait_columns(headers: list[Header], names: dict[str, str]) -> Roles:
    """Those that every file has, and has once."""
    roles = find_roles(headers[0], ReadingOptions(), names)
    return {role: name for role, name in roles.items() if all(each.cells.count(name) == 1 for each in headers)}


def traits_of(stock: np.ndarray, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """`columns` are by role, and may lack any."""
    traits = {}
    if "sic" in columns:
        traits["sic"] = columns["sic"]
    if "close" in columns:
        traits["price"] = np.abs(columns["close"])  # CRSP marks a quote with a minus
    if "close" in columns and "volume" in columns:
        today = np.where(columns["volume"] >= 0, traits["price"] * columns["volume"], np.nan)
        mean = History(stock, {}, {}).rolling("mean", today, _ROWS_OF_TRADED_VALUE)
        traits["traded_value"] = np.where(np.isnan(mean), today, mean)
    return traits
