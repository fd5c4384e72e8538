"""`data.join`: each value is used from the day on which it was known."""

import numpy as np
import pandas as pd
import pytest
from helpers import loaded, price_frame, rows_of, saved, table_of
from hypothesis import given, settings
from hypothesis import strategies as st

from stocklstm import StockDataModule, UserError

PRICES = price_frame(stocks=8, periods=60)


@settings(max_examples=8)
@given(seed=st.integers(0, 99), lag=st.integers(0, 9), max_age=st.integers(0, 12), by_stock=st.booleans())
def test_a_join_matches_a_slow_search(seed, lag, max_age, by_stock):
    random = np.random.default_rng(seed)
    dates = pd.Timestamp("2000-12-20") + pd.to_timedelta(random.integers(100, size=40), "D")
    side = pd.DataFrame({"id": random.integers(9, size=40), "date": dates, "x": random.choice([np.nan, *range(9)], 40)})
    side = side.drop_duplicates(["id", "date"]) if by_stock else side.drop(columns="id").drop_duplicates("date")
    found = rows_of(
        PRICES, features=["ret_1"], join=[{"path": saved(side, "side.csv"), "lag": lag, "max_age": max_age}]
    )
    events = side.dropna().sort_values("date").to_dict("records")

    def slow(stock, date):
        usable = [
            row["x"]
            for row in events
            if row.get("id", stock) == stock and 0 <= (date - row["date"]).days - lag <= max_age
        ]
        return usable[-1] if usable else np.nan

    np.testing.assert_array_equal(found.x, [*map(slow, PRICES.id, PRICES.date)])


@pytest.mark.parametrize(
    ("text", "feature", "first_known"),
    [
        ("DATE,CLOSE\n01/04/2001,20\n01/05/2001,.\n01/16/2001,22\n", "side_CLOSE", "2001-01-05"),
        ("observation_date,CPI\n2000-11-01,1\n2000-12-01,2\n2001-01-01,3\n", "CPI", "2001-01-17"),
        ("id,datadate,conm,at\n0,2000-09-30,Firm,1\n0,2000-12-31,Firm,2\n", "at", "2001-01-31"),
        ("id,date,at\n0,2000-09-30,1\n0,2000-12-31,2\n", "at", "2001-01-31"),
        ("id,datadate,rdq,niq\n0,2000-09-30,,1\n0,2000-12-31,2001-02-06,2\n", "niq", "2001-02-07"),
        ("id,datadate,filed,at\n0,2000-12-31,2001-02-06,2\n", "at", "2001-02-07"),
        ("id,datadate,rdq,fqtr,atq\n0,2000-12-31,2001-01-20,1,2\n", "atq", "2001-02-15"),
        ("id,datadate,rdq,fqtr,atq\n0,2000-12-31,2001-03-01,1,2\n", "atq", "2001-03-02"),
        ("id,datadate,rdq,fqtr,atq\n0,2000-11-30,2001-01-20,4,2\n", "atq", "2001-03-01"),
        ("id,datadate,rdq,retained_earnings\n0,2000-11-30,2001-01-20,2\n", "retained_earnings", "2001-03-01"),
        ("id,rdq,atq\n0,2000-12-04,2\n", "atq", "2001-03-06"),  # it is due on a Sunday, and so on Monday
    ],
)
def test_the_default_lag_is_stated_and_waits_for_publication(text, feature, first_known):
    table = table_of(PRICES, features=["ret_1"], join=[saved(text, "side.csv")])
    assert table.features == ["ret_1", feature] and "days after that date" in table.joins[0]
    assert PRICES.date[~np.isnan(table.column(feature))].min() == pd.Timestamp(first_known)


def test_a_late_filing_for_an_older_quarter_replaces_nothing():
    path = saved("id,datadate,rdq,at\n0,2000-06-30,2001-02-01,1\n0,2000-09-30,2001-01-10,2\n", "side.csv")
    assert set(rows_of(PRICES, join=[{"path": path, "max_age": 99}])["at"].dropna()) == {2}


def test_a_given_lag_holds_for_the_balance_sheet_too():
    path = saved("id,datadate,rdq,atq\n0,2000-12-31,2001-01-22,2\n", "side.csv")
    rows = rows_of(PRICES, features=["ret_1"], join=[{"path": path, "lag": 2}])
    assert PRICES.date[rows.atq.notna()].min() == pd.Timestamp("2001-01-24")


@pytest.mark.parametrize("announced", ["2001-01-08", "2001-01-15", "2001-01-22"])
@pytest.mark.parametrize(
    ("column", "right", "other"),
    [
        ("datacqtr", "2000Q4", ""),
        ("indfmt", "INDL", "FS"),
        ("datafmt", "STD", "SUMM_STD"),
        ("datafmt", "STD", "PRE_AMENDS"),
        ("consol", "C", "P"),
    ],
)
def test_compustats_other_row_never_replaces_the_standard_one(column, right, other, announced):
    text = f"gvkey,datadate,rdq,{column},niq\n0,2000-12-31,{announced},{other},9\n0,2000-12-31,2001-01-15,{right},1\n"
    table = table_of(PRICES, features=["ret_1"], join=[saved(text, "side.csv")])
    np.testing.assert_array_equal(table.column("niq")[:60], np.where(PRICES.date[:60] > "2001-01-15", 1, np.nan))
    assert table.counts["joined rows that give way to the standard row of their period"] == 1


def test_a_quarter_is_announced_once_but_an_amendment_replaces_its_filing():
    text = "gvkey,datadate,{},niq\n0,2000-12-31,2001-01-15,1\n0,2000-12-31,2001-02-15,9\n"
    assert set(rows_of(PRICES, join=[saved(text.format("rdq"), "a.csv")]).niq.dropna()) == {1}
    assert set(rows_of(PRICES, join=[saved(text.format("filed"), "b.csv")]).niq.dropna()) == {1, 9}


def test_restated_rows_are_left_out_and_a_file_of_nothing_else_is_refused():
    text = "gvkey,datadate,indfmt,datafmt,at\n0,1999-12-31,FS,{},1\n1,1999-12-31,INDL,SUMM_STD,9\n"
    assert set(rows_of(PRICES, join=[saved(text.format("STD"), "a.csv")])["at"].dropna()) == {1}
    with pytest.raises(UserError, match="restated figures"):
        loaded(StockDataModule(saved(PRICES), join=[saved(text.format("SUMM_STD"), "b.csv")]))


def test_join_errors():
    path = saved("date,x\n2001-01-02,1\n2001-01-02,2\n", "side.csv")
    for entry, message in (
        (path, "line 3"),
        ({"path": path, "lag": -1}, "lag is -1"),
        ({"path": path, "lags": 1}, "'lag'"),
    ):
        with pytest.raises(UserError, match=message):
            table_of(PRICES, join=[entry])
