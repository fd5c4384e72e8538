"""Tickers that differ only by case."""

import pandas as pd
import pytest
from helpers import price_frame, rows_of, saved, table_of

from stocklstm import UserError
from stocklstm.ingest import external_sort
from stocklstm.ingest.side_files.current_holdings import read_current

NUMBERED = price_frame(stocks=3, periods=40)
PRICES = NUMBERED.assign(id=NUMBERED.id.map({0: "QZPA", 1: "QZpA", 2: "ZZ"}))


@pytest.mark.parametrize("column", ["id", "Firma"])
def test_two_stocks_keep_their_own_rows(column, monkeypatch):
    monkeypatch.setattr(external_sort, "CHUNK_BYTES", 100)
    found = rows_of(PRICES.sample(frac=1, random_state=0).rename(columns={"id": column}))
    assert found.id.astype(str).tolist() == PRICES.id.tolist()
    pd.testing.assert_frame_equal(found.drop(columns="id"), rows_of(NUMBERED).drop(columns="id"))


def test_one_stock_in_two_cases_stays_one():
    one = PRICES[PRICES.id != "QZpA"]
    again = one.assign(id=one.id.str.lower())
    expected = table_of(one).fingerprint
    assert table_of(pd.concat([one[::2], again[1::2]])).fingerprint == expected
    assert table_of(pd.concat([one, again])).fingerprint == expected
    seam = again[18:40].assign(close=1.0, ret=0.0)
    with pytest.raises(UserError, match="two different rows"):
        table_of(pd.concat([one[:20], seam]))


def test_side_files_match_the_right_stock():
    side = PRICES[["id", "date"]].assign(x=NUMBERED.id).replace("ZZ", "zz")
    join = [{"path": saved(side, "x.csv"), "lag": 0}]
    assert rows_of(PRICES, join=join).x.tolist() == NUMBERED.id.tolist()
    assert rows_of(PRICES[PRICES.id != "QZPA"], join=join).x.tolist() == NUMBERED.id[40:].tolist()

    table = table_of(PRICES)
    held = read_current(str(saved("id,weight\nQZpA,0.5\nQZPA,-0.5\n", "held.csv")), table).held
    assert dict(zip(held.id, held.weight, strict=True)) == {"QZpA": 0.5, "QZPA": -0.5}
    with pytest.raises(UserError, match=r"line 2.*'qzpa' may be QZPA or QZpA"):
        read_current(str(saved("id,weight\nqzpa,0.5\n", "held.csv")), table)
