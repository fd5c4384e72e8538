"""When a joined value is first used: late enough, by a rule that no later row changes, and settled once for a run."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from helpers import price_frame, rows_of, saved, table_of
from hypothesis import given
from hypothesis import strategies as st
from report_helpers import SMALL

import stocklstm

PRICES = price_frame(stocks=3, periods=700)
ONE = {"features": ["ret_1"]}
TODAY = pd.Timestamp("2001-09-14")


def series(frequency, start="1998-01-01", end="2003-12-31"):
    """Each value is its row's date, in days since 1970."""
    dates = pd.date_range(start, end, freq=frequency)
    return pd.DataFrame({"date": dates, "x": dates.to_numpy("datetime64[D]").astype(int)})


def least_age(rows):
    return np.nanmin(rows.date.to_numpy("datetime64[D]").astype(int) - rows.x)


def joined_until_today(side):
    return rows_of(PRICES, **ONE, join=[saved(side, "side.csv")]).x[PRICES.date <= TODAY]


@cache
def joined_before_any_change(frequency, by_stock):
    side = series(frequency)
    return joined_until_today(side.merge(pd.DataFrame({"id": [0, 1]}), how="cross") if by_stock else side)


@pytest.mark.parametrize(
    ("frequency", "lag"),
    [
        ("B", 1),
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
    assert (f"the lag of {lag} days is a guess" in str(table.warnings)) == (lag > 1)
    assert "guess" not in str(table_of(PRICES, **ONE, join=[{"path": path, "lag": 1}]).warnings)


@given(
    frequency=st.sampled_from(["B", "W-FRI", "ME", "MS", "QE", "YE"]),
    by_stock=st.booleans(),
    kept=st.floats(0, 1),
    shift=st.integers(0, 20),
    added=st.sampled_from(["D", "W", "SME", "YE"]),
)
def test_later_rows_may_be_added_removed_and_redated(frequency, by_stock, kept, shift, added):
    side = series(frequency)
    later = side[side.date > TODAY].sample(frac=kept, random_state=0)
    later["date"] += pd.Timedelta(days=shift)
    changed = pd.concat([side[side.date <= TODAY], later, series(added, "2001-09-15")]).drop_duplicates("date")
    if by_stock:  # and a stock that had no rows gets some
        changed = pd.concat([changed.assign(id=0), changed.assign(id=1), series(added, "2001-09-15").assign(id=2)])
    before = joined_before_any_change(frequency, by_stock)
    assert before.notna().any()
    pd.testing.assert_series_equal(before, joined_until_today(changed))


@pytest.mark.parametrize("prices_dated", ["BME", "ME", "MS"])
@pytest.mark.parametrize(
    ("side_dated", "keys", "months_behind"),
    [
        ("ME", {}, 1),
        ("BME", {}, 1),
        ("BME", {"lag": 1}, 1),
        ("BME", {"lag": 0}, 0),
        ("MS", {"lag": 0}, 0),
        ("MS", {}, 2),
    ],
)
def test_months_join_months(prices_dated, side_dated, keys, months_behind):
    side = series(side_dated).assign(x=lambda rows: 12 * rows.date.dt.year + rows.date.dt.month)
    rows = rows_of(price_frame(prices_dated, 3, 30), **ONE, join=[{"path": saved(side, "side.csv"), **keys}])
    dates = pd.to_datetime(rows.date).dt
    assert set(12 * dates.year + dates.month - rows.x) == {months_behind}


def test_a_run_reads_later_files_by_the_timing_that_it_was_trained_with():
    quarterly = series("QE")
    options = {"data.path": PRICES, "data.features": ["ret_1"], "data.join": [saved(quarterly, "side.csv")]}
    run = stocklstm.fit(None, SMALL | options)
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


@pytest.mark.parametrize("by_stock", [False, True])
def test_a_slow_column_gets_the_lag_that_it_would_have_alone(by_stock):
    daily = series("D").rename(columns={"x": "vix"})
    daily.loc[1:1200:3, "vix"] = np.nan  # stray blanks do not make a column slow
    side = daily.merge(series("MS"), how="left")
    path = saved(side.merge(pd.DataFrame({"id": range(3)}), how="cross") if by_stock else side, "side.csv")
    rows = rows_of(PRICES, **ONE, join=[path])
    assert rows.x.equals(rows_of(PRICES, **ONE, join=[saved(series("MS"), "alone.csv")]).x)
    assert (least_age(rows), least_age(rows.assign(x=rows.vix))) == (77, 1)
    assert least_age(rows_of(PRICES, **ONE, join=[{"path": path, "lag": 2}])) == 2


@pytest.mark.parametrize(("first", "then", "lag"), [("D", "QE", 123), ("D", "MS", 77), ("ME", "QE", 123)])
def test_a_slower_stretch_gets_its_own_lag_and_lasts_until_its_next_row(first, then, lag):
    early = series(first, end="2001-06-30").assign(id=0)
    late = series(then, "2001-08-01")
    path = saved(pd.concat([early, late.assign(id=0), late.assign(id=1)]), "side.csv")
    rows = rows_of(PRICES, **ONE, join=[path])
    for stock in (0, 1):
        own = rows[rows.id == stock]
        assert lag <= least_age(own[own.x >= late.x[0]]) <= lag + 2
        assert own.x[own.date.astype(str) > "2002-03"].notna().all()
    assert least_age(rows[rows.x < late.x[0]]) == {"D": 1, "ME": 31}[first]
    assert least_age(rows_of(PRICES, **ONE, join=[{"path": path, "lag": 0}]).query("id == 1")) == 0


@pytest.mark.parametrize(("unit", "lag"), [("W", 7), ("W-WED", 7), ("M", 77), ("Q", 137)])
@pytest.mark.parametrize("by_stock", [False, True])
def test_a_figure_that_is_copied_to_each_day_of_its_period_waits_until_that_is_over(unit, lag, by_stock):
    side = series("B", start="1998-01-14").rename(columns={"x": "vix"})
    side["x"] = side["RF"] = side.date.dt.to_period(unit).dt.start_time.to_numpy("datetime64[D]").astype(int)
    path = saved(side.merge(pd.DataFrame({"id": range(3)}), how="cross") if by_stock else side, "side.csv")
    table = table_of(PRICES, **ONE, join=[path])
    rows = pd.read_parquet(table.parquet)
    assert [least_age(rows.assign(x=rows[name])) for name in ("x", "vix", "RF")] == [lag, 1, 1]
    assert rows.x.notna().all()
    assert '"columns": ["x"], "lag": 1' in str(table.warnings)
    assert least_age(rows_of(PRICES, **ONE, join=[{"path": path, "lag": 1}])) == 1


@pytest.mark.parametrize("unit", ["W", "M", "Y"])
def test_a_copied_figure_waits_whatever_later_rows_hold(unit):
    side = series("B")
    side["x"] = side.date.dt.to_period(unit).dt.start_time.to_numpy("datetime64[D]").astype(int)
    whole = joined_until_today(side)
    assert whole.equals(joined_until_today(side[side.date <= TODAY]))
    assert whole.equals(joined_until_today(side.assign(x=side.x.mask(side.date > TODAY, side.index.to_series()))))


def test_a_rate_that_is_set_now_and_then_is_known_the_next_day():
    side = series("B")
    side["x"] = side.x.where(side.index % 30 == 0).ffill()
    assert least_age(rows_of(PRICES, **ONE, join=[saved(side, "side.csv")])) == 1


def test_holidays_and_a_missing_row_are_no_slower_stretch():
    for name, side in {"a.csv": series("B").drop(range(900, 907)), "b.csv": series("ME").drop(45)}.items():
        assert "slower" not in str(table_of(PRICES, **ONE, join=[saved(side, name)]).counts)


def test_a_run_keeps_each_columns_timing_for_a_file_that_is_too_short_to_show_it():
    side = series("D").rename(columns={"x": "vix"}).merge(series("ME"), how="left")
    run = stocklstm.fit(
        None, SMALL | {"data.path": PRICES, "data.features": ["ret_1"], "data.join": [saved(side, "s.csv")]}
    )
    expected = stocklstm.predict(run, start="2003-08-20", end="2003-08-29").score
    side.loc[side.date > "2003-07-31", "x"] = 0  # from now on it looks daily
    saved(side[side.date >= "2003-06-30"], "s.csv")
    np.testing.assert_allclose(stocklstm.predict(run, start="2003-08-20", end="2003-08-29").score, expected, atol=1e-6)
