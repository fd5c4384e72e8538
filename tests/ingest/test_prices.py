"""Reading and cleaning a file of prices."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from crsp_frames import own_rows, stock
from helpers import rows_of, saved, table_of

from stocklstm import StockDataModule, UserError


def test_missing_returns_and_a_total_loss():
    spelled = ["", ".", "A", "B", "C", "D", "E", "S", "T", "P", "-44", "-66.0", "-99", "3.0", "-1"]
    np.testing.assert_array_equal(own_rows(stock(1, 15, spelled)).ret, [np.nan] * 13 + [3, -1])


def test_quotes_and_zeros():
    frame = stock(1, 3, PRC=[-10, 0, 10], SHROUT=2, ASKHI=[-11, 1, 9], BIDLO=[-9, 1, 12], VOL=[5, -99, 0])
    rows = rows_of(frame)
    counts = table_of(frame).counts
    np.testing.assert_allclose(rows.market_cap, [20, np.nan, 20])
    np.testing.assert_allclose(rows.range_1, [0.2, np.nan, np.nan])
    rules = [
        "negative prices read as bid-ask quotes",
        "highs below lows read as missing",
        "volume codes read as missing",
    ]
    assert [counts[rule] for rule in rules] == [1, 1, 1]


def test_repeated_rows():
    twice = pd.concat([stock(1, 3, DISTCD=1232), stock(1, 1, first=1, DISTCD=1272)])
    assert len(rows_of(twice)) == 3
    with pytest.raises(UserError, match=r"2020-01-02(.|\n)*line 3: 'RET' is 0.01\n.*line 5: 'RET' is 0.02"):
        table_of(twice.assign(RET=[0.01, 0.01, 0.01, 0.02]))


def test_returns_in_per_cent_are_refused():
    with pytest.raises(UserError, match="'RET' seems to be in per cent"):
        table_of(stock(1, 40, [-1.5, 2.0] * 20))


def test_a_merges_suffix_is_no_label_and_an_unused_label_is_mentioned():
    table = table_of(stock(1, 9, TICKER_x="A", TICKER_y="A", target=1))
    assert table.kind == "CRSP legacy export" and "'target' is not used" in table.warnings[-1]


def test_a_column_that_bears_on_returns_must_be_in_every_file():
    Path("years").mkdir()
    saved(stock(1, 8), "years/a.csv")
    saved(stock(2, 8, DLRET=[None] * 7 + [-0.9]), "years/b.csv")
    with pytest.raises(UserError, match=r"b\.csv: it has the column 'DLRET'.*a\.csv lacks"):
        table_of(Path("years"))


@pytest.mark.parametrize("odd", [pd.arrays.SparseArray([0.0] * 8), np.ones(8, complex), [b"\xff"] * 8])
def test_a_dataframe_column_that_cannot_be_stored_is_named(odd):
    with pytest.raises(UserError, match="column 'odd'"):
        StockDataModule(stock(1, 8, odd=odd))
