"""What the synthetic stocks are called in every layout."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

FIRST_PERMNO = 10_000


def permnos(number: np.ndarray) -> np.ndarray:
    return FIRST_PERMNO + number


def tickers(number: np.ndarray) -> pa.Array:
    digits = pa.array(number).cast(pa.string())
    return pc.binary_join_element_wise("SYNTH", digits, "")
