"""Small files that are easy to misread, each with its right values."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import feature_frame, price_frame, saved, table_of

from stocklstm import UserError
from stocklstm.config.options import DataOptions
from stocklstm.data.cache import load_table
from stocklstm.ingest.conversion_job import Trained
from stocklstm.ingest.table import FEATURE_FILE


@pytest.fixture
def original(small_file):
    """The first rows of the original 43 columns, none of which is a forward return."""
    return pd.read_csv(small_file, nrows=60).rename(columns={"forward_return": "EXCHANGE"}).assign(EXCHANGE="N")


def three_days(**columns):
    return pd.DataFrame({"permno": 1, "date": pd.bdate_range("2020-01-06", periods=3), **columns})


def test_a_feature_files_date_is_found_by_a_vendors_name():
    frame = feature_frame([3]).assign(date=[202001, 202002, 202003], cumret_5d_y=[0, 1, 2])
    table = table_of(frame.rename(columns={"date": "yyyymm"}), horizon=5)
    assert (table.features, table.dates) == (["row", "x"], ["2020-01-31", "2020-02-29", "2020-03-31"])


@pytest.mark.parametrize(
    ("columns", "returns"),
    [
        ({"prc": [40, 20, 22], "retx": [0.0, 0.0, 0.1]}, [0, 0, 0.1]),
        ({"close": [10, 11, 11], "adj_close": np.nan}, [np.nan, 0.1, 0]),
        ({"ret": 0.0, "dlstcd": [None, None, 574], "exchcd": [3, 3, 0]}, [0, 0, -0.55]),
        ({"prccd": [10, 10_000, 11_000], "qunit": [1, 1000, 1000]}, [np.nan, 0, 0.1]),
        ({"prccd": [10, 5, 5], "curcdd": ["DEM", "EUR", "EUR"]}, [np.nan, np.nan, 0]),
    ],
    ids=["retx beside a split", "no adjusted closes", "the last exchange", "a quotation unit", "a new currency"],
)
def test_returns(columns, returns):
    np.testing.assert_allclose(table_of(three_days(**columns)).column("ret"), returns, atol=1e-7)


def test_a_later_file_with_another_source_of_returns_is_refused():
    Path("years").mkdir()
    saved(three_days(prc=10), "years/a.csv")
    saved(three_days(prc=10, retx=0.1).assign(permno=2), "years/b.csv")
    with pytest.raises(UserError, match="'retx', which bears on returns"):
        table_of(Path("years"))


def test_an_exit_in_the_middle_of_a_month_is_no_period():
    assert len(table_of(price_frame("ME", periods=40, exits=2), features=["ret_1"]).dates) == 40


def test_an_extra_feature_wins_over_its_built_in_namesake():
    table = table_of(three_days(ret=0.01, mcap=100, size=7), extra_features=["size"])
    np.testing.assert_allclose(table.column("size"), 7)


def test_a_blank_ciz_delisting_loses():
    frame = three_days(DlyRet=[0, 0, None], DlyDelFlg=["N", "N", "Y"], DelActionType="GDR", PrimaryExch="N")
    np.testing.assert_allclose(table_of(frame.rename(columns={"date": "DlyCalDt"})).column("ret"), [0, 0, -0.3])


def test_our_own_tables_filter_is_no_feature():
    frame = feature_frame([3]).rename(columns={"PERMNO": "id"})
    table = table_of(frame.assign(cumret_5d_y=[0, 1, 2], eligible=[1, 0, 1], forward_return=0.01))
    assert (table.features, table.index["eligible"].tolist()) == (["row", "x"], [True, False, True])


def test_the_original_file_gives_its_36_features_in_any_order(original):
    expected = sorted(table_of(original).features)
    names = list(original.columns)
    price = names.index("PRC")
    names[price], names[10] = names[10], names[price]
    assert len(expected) == 36
    assert sorted(table_of(original[names]).features) == expected
    assert sorted(table_of(original.iloc[:, ::-1]).features) == expected


def test_the_original_file_gives_its_36_features_beside_an_added_column(original):
    assert table_of(original.assign(forward_return=0.01, EXCHANGE=1)).features == table_of(original).features


def test_a_label_of_five_market_days_spans_one_week():
    table = table_of(feature_frame([60]).assign(date=pd.date_range("2020-01-03", periods=60, freq="W-FRI")))
    assert (table.horizon, table.span) == (1, 1)


def test_a_suspended_day_is_not_traded():
    assert table_of(three_days(prc=10, tradestatus=[1, 0, 1])).index["traded"].tolist() == [True, False, True]


def test_monthly_rows_do_not_get_the_daily_features():
    assert "ret_250" not in table_of(price_frame("ME", periods=20)).features


@pytest.mark.parametrize(
    ("text", "last_value"),
    [
        ("date,x\n2019-12-28,1\n2020-01-04,2\n", 1),
        ("date,x\n2020-01-06 15:00Z,1\n2020-01-07 15:00Z,2\n2020-01-08 15:00Z,3\n", 1),
        ("date,x\n2020-01-07,1\n2020-01-08,-999\n", 1),
        (",x,Mom\n20200105,1,0\n20200106,2,0\n,x,Mom\n20200107,3,0\n", 3),
    ],
    ids=["a weekly lag", "the main file's time zone", "a code for a blank", "a repeated header"],
)
def test_joins(text, last_value):
    saved(text, "side.csv")
    assert table_of(three_days(ret=0.0), join=["side.csv"], timezone="Asia/Tokyo").column("x")[-1] == last_value


def test_joined_namesakes_are_numbered():
    Path("other").mkdir()
    joins = [
        saved(three_days(Close=number).drop(columns="permno"), name)
        for number, name in enumerate(["a.csv", "other/a.csv"])
    ]
    table = table_of(three_days(ret=0.0), join=joins)
    assert (table.column("a_Close")[1], table.column("a_Close_2")[1]) == (0, 1)


def test_a_checkpoint_keeps_a_feature_that_is_now_the_filter():
    frame = feature_frame([3]).rename(columns={"PERMNO": "id"})
    path = saved(frame.assign(cumret_5d_y=[0, 1, 2], eligible=[1, 0, 1], forward_return=0.01))
    table = load_table(DataOptions(path=str(path), features=["x", "eligible"]), Trained(FEATURE_FILE, []))
    assert table.column("eligible").tolist() == [1, 0, 1]
    assert (table.features, table.index["eligible"].tolist()) == (["x", "eligible"], [True, False, True])
