"""Each corrected fault: a run from before it reads the old way and says so, and a new run reads the right way."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, feature_frame, price_frame, remove_cache, saved, table_of, words

import stocklstm
from stocklstm import UserError
from stocklstm.compat.reading import Fault, keeps_any_fault
from stocklstm.config.options import DataOptions


@pytest.fixture
def original(small_file):
    """The first rows of the original 43 columns, none of which is a forward return."""
    return pd.read_csv(small_file, nrows=60).rename(columns={"forward_return": "EXCHANGE"}).assign(EXCHANGE="N")


def old_and_new(fault, said, frame, **options):
    """The tables of the versions before and after the correction. Only the older one may warn, with `said`."""
    path = saved(frame)
    old = table_of(path, reading_version=fault.corrected_in - 1, **options)
    new = table_of(path, reading_version=fault.corrected_in, **options)
    warning = f"this run keeps the reading that it was trained with, in which {said}. A new run would correct that."
    assert old.kept_faults == [warning]
    assert warning in old.warnings
    assert new.kept_faults == []
    assert warning not in new.warnings
    return old, new


def three_days(**columns):
    return pd.DataFrame({"permno": 1, "date": pd.bdate_range("2020-01-06", periods=3), **columns})


def test_a_new_run_has_every_correction():
    assert DataOptions().reading_version == max(fault.corrected_in for fault in Fault)
    assert not keeps_any_fault(DataOptions().reading_version)
    assert keeps_any_fault(DataOptions().reading_version - 1)


def test_a_file_that_meets_no_fault_reads_the_same_in_each_version():
    old = table_of(price_frame(), reading_version=1)
    assert old.kept_faults == []
    assert old.fingerprint == table_of(price_frame()).fingerprint


def test_vendor_key_unknown():
    frame = feature_frame([3]).assign(date=[202001, 202002, 202003], cumret_5d_y=[0, 1, 2])
    frame = frame.rename(columns={"date": "yyyymm"})
    old, new = old_and_new(Fault.VENDOR_KEY_UNKNOWN, "'yyyymm' is not taken for the date", frame, horizon=5)
    assert (old.features, old.dates) == (["yyyymm", "row", "x"], None)
    assert (new.features, new.dates) == (["row", "x"], ["2020-01-31", "2020-02-29", "2020-03-31"])


def test_vendor_columns_unknown():
    frame = three_days(prc=[40, 20, 22], retx=[0.0, 0.0, 0.1])
    said = "returns come from the change in prc, without dividends unless it is adjusted for them, and retx is not used"
    old, new = old_and_new(Fault.VENDOR_COLUMNS_UNKNOWN, said, frame)
    np.testing.assert_allclose(old.column("ret"), [np.nan, -0.5, 0.1])
    np.testing.assert_allclose(new.column("ret"), [0, 0, 0.1])


def test_vendor_columns_unknown_in_a_later_file():
    Path("years").mkdir()
    saved(three_days(prc=10), "years/a.csv")
    saved(three_days(prc=10, retx=0.1).assign(permno=2), "years/b.csv")
    assert table_of(Path("years"), reading_version=1).left_out == {"retx": "not in the first file"}
    with pytest.raises(UserError, match="'retx', which bears on returns"):
        table_of(Path("years"))


def test_stray_dates_are_periods():
    frame = price_frame("ME", periods=40, exits=2)
    old, new = old_and_new(
        Fault.STRAY_DATES_ARE_PERIODS, "each date of a few stocks counts as a whole month", frame, features=["ret_1"]
    )
    assert len(old.dates) == 42
    assert len(new.dates) == 40


def test_built_in_hides_column():
    frame = three_days(ret=0.01, mcap=100, size=7)
    said = "the built-in 'size' stands in for the column of that name"
    old, new = old_and_new(Fault.BUILT_IN_HIDES_COLUMN, said, frame, extra_features=["size"])
    np.testing.assert_allclose(old.column("size"), 0, atol=1e-6)  # one stock is the whole market
    np.testing.assert_allclose(new.column("size"), 7)


def test_no_fallback_to_closes():
    frame = three_days(close=[10, 11, 11], adj_close=np.nan)
    old, new = old_and_new(Fault.NO_FALLBACK_TO_CLOSES, "a stock without adjusted closes has no returns", frame)
    assert np.isnan(old.column("ret")).all()
    np.testing.assert_allclose(new.column("ret"), [np.nan, 0.1, 0])


def test_last_exchange_ignored():
    frame = three_days(ret=0.0, dlstcd=[None, None, 574], exchcd=[3, 3, 0])
    old, new = old_and_new(Fault.LAST_EXCHANGE_IGNORED, "a delisting with no exchange loses 30%", frame)
    np.testing.assert_allclose(old.column("ret"), [0, 0, -0.3])
    np.testing.assert_allclose(new.column("ret"), [0, 0, -0.55])


def test_blank_ciz_delisting_ignored():
    frame = three_days(DlyRet=[0, 0, None], DlyDelFlg=["N", "N", "Y"], DelActionType="GDR", PrimaryExch="N")
    frame = frame.rename(columns={"date": "DlyCalDt"})
    old, new = old_and_new(Fault.BLANK_CIZ_DELISTING_IGNORED, "a delisting with a blank return has no loss", frame)
    np.testing.assert_allclose(old.column("ret"), [0, 0, np.nan])
    np.testing.assert_allclose(new.column("ret"), [0, 0, -0.3])


def test_eligible_is_a_feature():
    frame = feature_frame([3]).rename(columns={"PERMNO": "id"})
    frame = frame.assign(cumret_5d_y=[0, 1, 2], eligible=[1, 0, 1], forward_return=0.01)
    old, new = old_and_new(Fault.ELIGIBLE_IS_A_FEATURE, "the filter `eligible` is a feature", frame)
    assert (old.features, old.index["eligible"].tolist()) == (["row", "x", "eligible"], [True, True, True])
    assert (new.features, new.index["eligible"].tolist()) == (["row", "x"], [True, False, True])


def test_original_keeps_price(original):
    old, new = old_and_new(Fault.ORIGINAL_KEEPS_PRICE, "PRC counts among the features", original.iloc[:, ::-1])
    assert sorted(new.features) == sorted(table_of(original).features)
    assert sorted(old.features) == sorted([*new.features, "PRC"])


def test_original_drops_by_place(original):
    names = list(original.columns)
    price = names.index("PRC")
    names[price], names[10] = names[10], names[price]
    said = "reordered columns are dropped by their place"
    old, new = old_and_new(Fault.ORIGINAL_DROPS_BY_PLACE, said, original[names])
    assert sorted(new.features) == sorted(table_of(original).features)
    assert set(old.features) - set(new.features) == {"PRC"}
    assert set(new.features) - set(old.features) == {original.columns[10]}


def test_original_unknown_with_added_column(original):
    frame = original.assign(forward_return=0.01, EXCHANGE=1)
    said = "an added column turns those that are dropped into features"
    old, new = old_and_new(Fault.ORIGINAL_UNKNOWN_WITH_ADDED_COLUMN, said, frame)
    assert new.features == table_of(original).features
    assert set(old.features) == {*new.features, "PRC", "EXCHANGE"}


def test_label_days_count_as_periods():
    frame = feature_frame([60]).assign(date=pd.date_range("2020-01-03", periods=60, freq="W-FRI"))
    old, new = old_and_new(Fault.LABEL_DAYS_COUNT_AS_PERIODS, "5 weeks are purged for a label of 5 market days", frame)
    assert (old.horizon, old.span) == (5, 1)
    assert (new.horizon, new.span) == (1, 1)


def test_quotation_unit_ignored():
    frame = three_days(prccd=[10, 10_000, 11_000], qunit=[1, 1000, 1000])
    old, new = old_and_new(Fault.QUOTATION_UNIT_IGNORED, "prices are not divided by their quotation unit", frame)
    assert (old.column("ret")[1], new.column("ret")[1]) == (999, 0)


def test_currency_change_is_a_return():
    frame = three_days(prccd=[10, 5, 5], curcdd=["DEM", "EUR", "EUR"])
    old, new = old_and_new(Fault.CURRENCY_CHANGE_IS_A_RETURN, "a change of currency counts as a return", frame)
    np.testing.assert_equal([old.column("ret")[1], new.column("ret")[1]], [-0.5, np.nan])


def test_suspended_days_trade():
    old, new = old_and_new(
        Fault.SUSPENDED_DAYS_TRADE, "suspended days count as traded", three_days(prc=10, tradestatus=[1, 0, 1])
    )
    assert (old.index["traded"][1], new.index["traded"][1]) == (True, False)


def test_daily_features_for_slower_rows():
    said = "the daily features' spans count months"
    old, new = old_and_new(Fault.DAILY_FEATURES_FOR_SLOWER_ROWS, said, price_frame("ME", periods=20))
    assert ("ret_250" in old.features, "ret_250" in new.features) == (True, False)


@pytest.mark.parametrize(
    ("fault", "said", "text", "former", "now"),
    [
        (
            Fault.JOIN_TIMING_GUESSED_LOOSELY,
            "side.csv is joined with lag 0, max_age 17, and not with lag 7, max_age 17",
            "date,x\n2019-12-28,1\n2020-01-04,2\n",
            2,
            1,
        ),
        (
            Fault.SIDE_FILE_IGNORES_TIMEZONE,
            "data.timezone does not apply to side.csv",
            "date,x\n2020-01-06 15:00Z,1\n2020-01-07 15:00Z,2\n2020-01-08 15:00Z,3\n",
            3,
            2,
        ),
        (
            Fault.SIDE_CELLS_READ_APART,
            "the codes and number formats of 'x' in side.csv are not read as in the main file",
            "date,x\n2020-01-07,1\n2020-01-08,-999\n",
            -999,
            1,
        ),
        (
            Fault.SERIES_CUT_SHORT,
            "side.csv ends at its first row without a date",
            ",x,Mom\n20200106,1,0\n20200107,2,0\n,x,Mom\n20200108,3,0\n",
            2,
            3,
        ),
    ],
)
def test_the_faults_of_joins(fault, said, text, former, now):
    saved(text, "side.csv")
    old, new = old_and_new(fault, said, three_days(ret=0.0), join=["side.csv"], timezone="Asia/Tokyo")
    assert (old.column("x")[-1], new.column("x")[-1]) == (former, now)


def test_joined_namesakes_lost():
    Path("other").mkdir()
    joins = [
        saved(three_days(Close=number).drop(columns="permno"), name)
        for number, name in enumerate(["a.csv", "other/a.csv"])
    ]
    said = "of the joined columns that are named 'a_Close', only the last is used"
    old, new = old_and_new(Fault.JOINED_NAMESAKES_LOST, said, three_days(ret=0.0), join=joins)
    assert (old.column("a_Close")[0], new.column("a_Close")[0], new.column("a_Close_2")[0]) == (1, 0, 1)


def test_a_resumed_and_a_reported_run_keep_their_reading_and_say_so(command):
    path = saved(price_frame().rename(columns={"ret": "RETX"}))
    options = TINY | {"data.path": path, "data.look_back": 3, "data.horizon": 1, "name": "old"}
    run = stocklstm.fit(None, options | {"data.reading_version": 1})
    assert "RETX is not used" in command("fit", *words(options), "--ckpt_path=last", "--trainer.max_epochs=3")
    assert "RETX is not used" in command("report", run.folder)


def test_a_run_with_37_features_converts_its_file_to_them_again(command, small_file):
    frame = pd.read_csv(small_file).rename(columns={"forward_return": "EXCHANGE"})
    options = TINY | {"data.path": saved(frame.assign(EXCHANGE="N", forward_return=0.01)), "name": "old"}
    run = stocklstm.fit(None, options | {"data.reading_version": 1})
    assert "PRC" in run.summary["data"]["features"]
    before = stocklstm.predict(run)

    remove_cache()
    assert stocklstm.predict(run).equals(before)
    output = command("fit", *words(options), "--ckpt_path=last", "--trainer.max_epochs=3")
    assert "Features 37" in output
    assert "keeps the reading" in output
