"""The divisions of the Standard Industrial Classification."""

import numpy as np
import pandas as pd

UNKNOWN = "unknown"
# Each division of the Standard Industrial Classification, by its lowest code.
_SIC_DIVISIONS = {
    -np.inf: UNKNOWN,
    100: "agriculture",
    1000: "mining",
    1500: "construction",
    1800: UNKNOWN,
    2000: "manufacturing",
    4000: "transport and utilities",
    5000: "wholesale",
    5200: "retail",
    6000: "finance",
    7000: "services",
    9000: "public administration",
    9900: UNKNOWN,
}


def divisions(sic: np.ndarray) -> pd.Categorical:
    names = pd.Categorical(list(_SIC_DIVISIONS.values()))
    return names.take(np.searchsorted(list(_SIC_DIVISIONS), np.nan_to_num(sic), side="right") - 1)


def division_numbers(sic: np.ndarray) -> np.ndarray:
    """Return a number for each code's division, and NaN where that is unknown."""
    names = divisions(sic)
    return np.where(names == UNKNOWN, np.nan, names.codes)
