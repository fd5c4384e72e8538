"""Small synthetic frames in CRSP's legacy layout, for the tests of price files."""

import pandas as pd
from helpers import rows_of

from stocklstm.data.synthetic.market import Market
from stocklstm.data.synthetic.sample_files import write_sample

DAYS = pd.bdate_range("2020-01-01", periods=600)


def stock(permno, days, ret=0.01, first=0, **columns):
    return pd.DataFrame({"PERMNO": permno, "date": DAYS[first : first + days], "RET": ret, **columns})


def beside_others(frame, days=20):
    return pd.concat([frame, stock(8, days, 0.002), stock(9, days, -0.003)])


def own_rows(frame, **options):
    return rows_of(beside_others(frame), **options).query("id == 1").reset_index(drop=True)


def legacy_sample(folder):
    """Return the cells of `stocklstm sample --layout legacy`, as text."""
    path = folder / "legacy.csv"
    write_sample(path, Market(stocks=24, days=300, seed=1), "legacy")
    return pd.read_csv(path, dtype=str, keep_default_na=False)
