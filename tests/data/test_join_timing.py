"""When a joined value is first used: late enough, by a rule that no later row changes, and settled once for a run."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import price_frame, rows_of, saved, table_of
from hypothesis import given
from hypothesis import strategies as st
from report_helpers import SMALL

import stocklstm

PRICES = price_frame(stocks=3, periods=700)
ONE = {"features": ["ret_1"]}


def series(frequency, start="1998-01-01", end="2003-12-31"):
    """Each value is its row's date, in days since 1970."""
    dates = pd.date_range(start, end, freq=frequency)
    return pd.DataFrame({"date": dates, "x": dates.to_numpy("datetime64[D]").astype(int)})


def least_age(rows):
    return np.nanmin(rows.date.to_numpy("datetime64[D]").astype(int) - rows.x)


@pytest.mark.parametrize(
    ("frequency", "lag"),
    [
        ("B", 0),
        ("W-SAT", 7),
        ("W-MON", 7),
        ("SME", 16),
        ("BME", 31),
        ("MS", 77),
        ("BMS", 77),
        ("QE", 123),
        ("QS", 137),
        ("YE", 365),
    ],
)
def test_slower_rows_wait_at_least_their_period_and_the_guess_is_told(frequency, lag):
    path = saved(series(frequency), "side.csv")
    table = table_of(PRICES, **ONE, join=[path])
    assert lag <= least_age(pd.read_parquet(table.parquet)) <= lag + 2  # the day may fall on a weekend
    assert (f"the lag of {lag} days is a guess" in str(table.warnings)) == (lag > 0)
    assert "guess" not in str(table_of(PRICES, **ONE, join=[{"path": path, "lag": 1}]).warnings)


@given(
    frequency=st.sampled_from(["B", "W-FRI", "ME", "MS", "QE", "YE"]),
    by_stock=st.booleans(),
    kept=st.floats(0, 1),
    shift=st.integers(0, 20),
    added=st.sampled_from(["D", "W", "SME", "YE"]),
)
def test_later_rows_may_be_added_removed_and_redated(frequency, by_stock, kept, shift, added):
    today = pd.Timestamp("2001-09-14")
    side = series(frequency)
    later = side[side.date > today].sample(frac=kept, random_state=0)
    later["date"] += pd.Timedelta(days=shift)
    changed = pd.concat([side[side.date <= today], later, series(added, "2001-09-15")]).drop_duplicates("date")
    if by_stock:  # and a stock that had no rows gets some
        side = side.merge(pd.DataFrame({"id": [0, 1]}), how="cross")
        changed = pd.concat([changed.assign(id=0), changed.assign(id=1), series(added, "2001-09-15").assign(id=2)])
    before, after = (
        rows_of(PRICES, **ONE, join=[saved(each, "side.csv")]).x[PRICES.date <= today] for each in (side, changed)
    )
    assert before.notna().any()
    pd.testing.assert_series_equal(before, after)


@pytest.mark.parametrize("prices_dated", ["BME", "ME", "MS"])
@pytest.mark.parametrize(
    ("side_dated", "keys", "months_behind"), [("ME", {}, 0), ("BME", {}, 0), ("MS", {"lag": 0}, 0), ("MS", {}, 2)]
)
def test_months_join_months(prices_dated, side_dated, keys, months_behind):
    side = series(side_dated).assign(x=lambda rows: 12 * rows.date.dt.year + rows.date.dt.month)
    rows = rows_of(price_frame(prices_dated, 3, 30), **ONE, join=[{"path": saved(side, "side.csv"), **keys}])
    dates = pd.to_datetime(rows.date).dt
    assert set(12 * dates.year + dates.month - rows.x) == {months_behind}


@pytest.mark.parametrize("stored_by_release", [False, True])
def test_a_run_reads_later_files_by_the_timing_that_it_was_trained_with(stored_by_release):
    quarterly = series("QE")
    options = {"data.path": PRICES, "data.features": ["ret_1"], "data.join": [saved(quarterly, "side.csv")]}
    run = stocklstm.fit(None, SMALL | options | {"data.reading_version": 2 if stored_by_release else 3})
    if stored_by_release:
        content = torch.load(run.best_checkpoint, weights_only=True)
        del content["StockDataModule"]["join_timings"]
        torch.save(content, run.best_checkpoint)
    expected = stocklstm.predict(run, start="2003-08-01", end="2003-08-29").score

    saved(quarterly[quarterly.date.isin(pd.to_datetime(["2002-03-31", "2003-03-31"]))], "side.csv")  # it looks yearly
    np.testing.assert_allclose(
        stocklstm.predict(run, start="2003-08-06", end="2003-08-29").score.iloc[-5:], expected.iloc[-5:], atol=1e-6
    )


@pytest.mark.parametrize(("frequency", "spelling"), [("ME", "%Y-%m"), ("ME", "%b %y"), ("YE", "%Y")])
def test_a_month_or_a_year_in_a_given_format_means_its_last_day(frequency, spelling):
    side = series(frequency)
    path = saved(side.assign(date=side.date.dt.strftime(spelling)), "side.csv")
    table = table_of(PRICES, **ONE, join=[{"path": path, "date_format": spelling, "lag": 1}])
    assert 1 <= least_age(pd.read_parquet(table.parquet)) <= 3


def test_a_column_of_years_is_a_date():
    side = series("YE")
    path = saved(pd.DataFrame({"year": side.date.dt.year, "x": side.x}), "side.csv")
    assert 365 <= least_age(pd.read_parquet(table_of(PRICES, **ONE, join=[path]).parquet)) <= 367


def test_a_slow_column_does_not_take_the_lag_of_its_daily_file():
    daily = series("D").rename(columns={"x": "vix"})
    path = saved(daily.merge(series("MS"), how="left"), "side.csv")
    with pytest.raises(stocklstm.UserError, match="'x' is monthly among daily rows"):
        table_of(PRICES, **ONE, join=[path])
    table = table_of(PRICES, **ONE, join=[{"path": path, "columns": [name]} for name in ("vix", "x")])
    assert 77 <= least_age(pd.read_parquet(table.parquet)) <= 79


def test_rows_that_turn_out_slower_than_the_first_are_warned_of():
    early = series("D", "1997-01-01", "1997-01-04").assign(id=0)
    path = saved(pd.concat([early, *(series("QE").assign(id=stock) for stock in range(3))]), "side.csv")
    assert "most are quarterly, so a lag of 0 may look ahead" in str(table_of(PRICES, **ONE, join=[path]).warnings)
