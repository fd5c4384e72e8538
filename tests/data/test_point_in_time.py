import numpy as np
import pandas as pd
import pytest
from helpers import TINY, feature_frame, loaded, price_frame, rows_of, saved, table_of
from hypothesis import given, settings
from hypothesis import strategies as st

import stocklstm
from stocklstm import StockDataModule, UserError

PRICES = price_frame(stocks=8, periods=60)
DAYS = PRICES.date.unique()
SPELLS = [(0, 10, 19), (0, 15, 25), (0, 40, 59), (1, 30, 30), *((stock, 0, 59) for stock in range(2, 7)), (99, 0, 9)]


def spells(header="permno,start,ending", separator=",", last=None):
    rows = [(stock, DAYS[a].date(), DAYS[b].date() if b < 59 or last is None else last) for stock, a, b in SPELLS]
    return saved("\n".join([header] * bool(header) + [separator.join(map(str, row)) for row in rows]), "members.txt")


@pytest.mark.parametrize(
    "form",
    [{}, {"header": "Ticker;Start_Date;End_Date", "separator": ";", "last": ""}, {"header": "", "separator": "\t"}],
)
def test_only_members_are_predicted_and_ranked_and_their_history_still_counts(form):
    samples = loaded(
        StockDataModule(saved(PRICES), universe=spells(**form), look_back=5, horizon=1, quantiles=2)
    ).samples
    rows = pd.read_parquet(samples.table.parquet)
    members = {(stock, DAYS[day]) for stock, first, last in SPELLS for day in range(first, last + 1)}
    assert rows.eligible.tolist() == [key in members for key in zip(PRICES.id, PRICES.date, strict=True)]
    assert rows.eligible[samples.all_end_rows()].all() and 60 + 30 in samples.all_end_rows()
    inside = rows[rows.eligible].dropna(subset="forward_return")
    assert (
        inside.cumret_1d_y == (inside.forward_return > inside.groupby("date").forward_return.transform("median"))
    ).all()
    assert "1 members in" in str(samples.table.warnings)


def test_a_universe_filters_a_feature_file_and_must_share_its_ids():
    path = saved("PERMNO,MbrStartDt,MbrEndDt\n10002,2020-01-06,2020-01-07\n", "members.csv")
    assert np.flatnonzero(table_of(feature_frame(), universe=path).index["eligible"]).tolist() == [63, 64]
    with pytest.raises(UserError, match="same kind of id"):
        table_of(PRICES, universe=path)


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
        ("DATE,CLOSE\n01/04/2001,20\n01/05/2001,.\n01/16/2001,22\n", "side_CLOSE", "2001-01-04"),
        ("observation_date,CPI\n2000-11-01,1\n2000-12-01,2\n2001-01-01,3\n", "CPI", "2001-01-16"),
        ("id,datadate,conm,at\n0,2000-09-30,Firm,1\n0,2000-12-31,Firm,2\n", "at", "2001-01-31"),
        ("id,date,at\n0,2000-09-30,1\n0,2000-12-31,2\n", "at", "2001-01-31"),
        ("id,datadate,rdq,at\n0,2000-09-30,,1\n0,2000-12-31,2001-02-06,2\n", "at", "2001-02-07"),
    ],
)
def test_the_default_lag_is_stated_and_waits_for_publication(text, feature, first_known):
    table = table_of(PRICES, features=["ret_1"], join=[saved(text, "side.csv")])
    assert table.features == ["ret_1", feature] and "days after that date" in table.joins[0]
    assert PRICES.date[~np.isnan(table.column(feature))].min() == pd.Timestamp(first_known)


def test_a_late_filing_for_an_older_quarter_replaces_nothing():
    path = saved("id,datadate,rdq,at\n0,2000-06-30,2001-02-01,1\n0,2000-09-30,2001-01-10,2\n", "side.csv")
    assert set(rows_of(PRICES, join=[{"path": path, "max_age": 99}])["at"].dropna()) == {2}


def test_join_errors():
    path = saved("date,x\n2001-01-02,1\n2001-01-02,2\n", "side.csv")
    for entry, message in (
        (path, "line 3"),
        ({"path": path, "lag": -1}, "lag is -1"),
        ({"path": path, "lags": 1}, "'lag'"),
    ):
        with pytest.raises(UserError, match=message):
            table_of(PRICES, join=[entry])


@pytest.mark.parametrize(
    ("target", "network", "scaling"),
    [("rank", "gru", "rank"), ("return", "mlp", "standard"), ("classes", "linear", "robust")],
)
def test_the_future_changes_no_weight_and_no_earlier_forecast(target, network, scaling):
    def forecasts(changed):
        prices, dates = price_frame(stocks=9, periods=150), pd.bdate_range("2001-01-01", periods=150)
        vix, books = (
            pd.DataFrame({"date": dates, "vix": np.sin(range(150))}),
            prices[::7][["id", "date"]].assign(book=1.0),
        )
        books["book"] += np.arange(len(books)) % 5
        for frame, name in ((prices, "ret"), (vix, "vix"), (books, "book")):
            frame.loc[frame.date > dates[130], name] *= 1 - 3 * changed
        members = pd.DataFrame({"id": range(9), "start": dates[:45:5], "end": [dates[140 - 5 * changed], *[None] * 8]})
        data = {"path": prices, "universe": members, "join": [vix, {"path": books, "lag": 2}], "target": target}
        data |= {
            "features": ["ret_1", "excess_5"],
            "look_back": 4,
            "horizon": 2,
            "scaling": scaling,
            "scoring": "shared",
        }
        options = {"data": data | {"test_start": "2001-06-01"}, "model.network": network, "trainer.max_epochs": 1}
        found = stocklstm.report(stocklstm.fit(None, TINY | options)).predictions
        found = found[found.date <= dates[130]].filter(regex="score|logistic|ridge|trees|reversal|momentum")
        return found.reset_index(drop=True)

    before = forecasts(False)
    assert len(before) > 150 and "trees" in before
    pd.testing.assert_frame_equal(before, forecasts(True), atol=1e-6)


def test_an_id_as_r_writes_it_matches():
    path = saved(f"gvkey,from,thru\n1e+05,{DAYS[0].date()},\n", "members.csv")
    eligible = table_of(PRICES.assign(id=PRICES.id + 100_000), universe=path).index["eligible"]
    assert np.flatnonzero(eligible).tolist() == [*range(60)]
