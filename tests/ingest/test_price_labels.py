"""The labels that are built from prices, and the filters that decide which of them are used."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from crsp_frames import DAYS, beside_others, own_rows, stock
from helpers import rows_of, saved, table_of

from stocklstm import StockDataModule


def test_labels_match_a_plain_loop(legacy):
    rows = rows_of(legacy, horizon=3, quantiles=4, min_price=25)
    calendar = sorted(rows.date.unique())
    expected = []
    for _, own in rows.groupby("id"):
        returns = own.dropna(subset="ret").set_index("date").ret.to_dict()
        priced = [date for date in own.date if date in returns]
        for date in own.date:
            ahead = calendar[calendar.index(date) + 1 :][:3]
            if len(ahead) < 3 or not (date in returns or date == own.date.min()):
                expected.append(np.nan)
                continue
            sold = next((day for day in priced if day >= ahead[-1]), ahead[-1])
            known = [1 + returns[day] for day in priced if date < day <= sold]
            expected.append(np.prod(known) - 1 if known else np.nan)
    np.testing.assert_allclose(rows.forward_return, expected, atol=1e-12)
    kept = rows[rows.eligible].dropna(subset="forward_return")
    assert 0 < len(kept) < 0.9 * len(rows)
    quartiles = kept.groupby("date").forward_return.transform(lambda day: pd.qcut(day, 4, labels=False))
    assert kept.cumret_3d_y.tolist() == quartiles.tolist()


def test_thresholds():
    frame = stock(1, 5, [0, -0.05, 0.0, 0.05, 0.01])
    np.testing.assert_array_equal(rows_of(frame, horizon=1, thresholds=[-0.02, 0.02]).cumret_1d_y, [0, 1, 2, 1, np.nan])


def test_a_stock_that_leaves_early_keeps_its_last_labels_and_the_files_end_has_none():
    rows = rows_of(beside_others(stock(1, 8)))
    np.testing.assert_allclose(rows.query("id == 1").forward_return[4:], [1.01**3 - 1, 1.01**2 - 1, 0.01, np.nan])
    assert rows.query("id == 8").forward_return.isna().tolist() == [False] * 15 + [True] * 5


def test_the_horizon_counts_market_days_where_a_stock_lacks_rows():
    rows = own_rows(stock(1, 20).drop([2, 3, 4]))
    assert rows.forward_return[:3].tolist() == pytest.approx([1.01**2 - 1, 1.01**2 - 1, 1.01**5 - 1])


@pytest.mark.parametrize(
    ("during_the_halt", "first_end_after"),
    [([stock(2, 570)], 550), ([stock(1, 500, -99, first=30)], 540), ([], 550)],
    ids=["rows missing", "rows coded", "alone in the file"],
)
def test_no_window_spans_a_two_year_halt(during_the_halt, first_end_after):
    frame = pd.concat([stock(1, 30), stock(1, 40, first=530), *during_the_halt])
    samples = StockDataModule(saved(frame), split="none", thresholds=[0.0]).load()
    end_dates = rows_of(Path("data.csv")).iloc[samples.all_end_rows()].query("id == 1").date
    assert pd.to_datetime(end_dates).tolist() == [*DAYS[20:30], *DAYS[first_end_after:570]]


def test_a_label_that_meets_a_halt_runs_to_the_delisting_and_is_counted():
    halted = stock(1, 15, [0.01] * 5 + [None] * 10, DLRET=[None] * 14 + [-0.9])
    expected = [1.01**days * 0.1 - 1 for days in (4, 3, 2, 1, 0)]
    np.testing.assert_allclose(own_rows(halted).forward_return, expected + [np.nan] * 10)
    assert table_of(beside_others(halted)).counts["labels that run past a halt, to the next price"] == 5


@pytest.mark.parametrize("spelling", ["no rows", "blank returns", "no volume", "the market is closed"])
def test_a_label_that_meets_a_halt_runs_to_the_next_price(spelling):
    frame = beside_others(stock(1, 30, [0.01] * 5 + [0] * 12 + [-0.6] + [0.01] * 12), days=30).assign(VOL=100)
    is_halted = frame.date.between(DAYS[5], DAYS[16]) & ((frame.PERMNO == 1) | (spelling == "the market is closed"))
    if spelling == "blank returns":
        frame.loc[is_halted, "RET"] = None
    elif spelling == "no volume":
        frame.loc[is_halted, "VOL"] = 0
    else:
        frame = frame[~is_halted]
    rows = rows_of(frame, horizon=3).query("id == 1")
    np.testing.assert_allclose(rows.forward_return[:5], [1.01**3 - 1] * 2 + [1.01**2 * 0.4 - 1, 1.01 * 0.4 - 1, -0.6])


@pytest.mark.parametrize(("reopens", "is_trained_on"), [(48, True), (52, False)])
def test_a_label_that_runs_into_the_next_period_is_purged(reopens, is_trained_on):
    frame = beside_others(stock(1, 100).drop(range(30, reopens)), days=100)
    dates = {"val_start": str(DAYS[50].date()), "test_start": str(DAYS[75].date())}
    samples = StockDataModule(saved(frame), look_back=2, horizon=3, thresholds=[0.0], max_gap=None, **dates).load()
    trained = samples.end_rows("train")
    assert 25 in trained  # it is sold on the last day before the halt
    assert [row in trained for row in (26, 27, 28)] == [is_trained_on] * 3


def test_thin_weekends_are_counted():
    daily = pd.DataFrame({"PERMNO": 1, "date": pd.date_range(DAYS[0], DAYS[19]), "RET": 0.01})
    assert table_of(beside_others(daily)).counts["weekend dates of a few stocks, market days for all"] == 8


def test_a_filter_is_decided_on_the_day_of_the_prediction():
    frame = stock(1, 20, PRC=[10] * 6 + [1] * 14)
    samples = StockDataModule(saved(frame), split="none", look_back=3, min_price=5, thresholds=[0.0]).load()
    assert samples.end_rows("train").tolist() == [2, 3, 4, 5]  # row 5 stays, though the next day's price fails


def test_the_least_price_passes_its_filter_and_a_missing_price_does_not():
    assert rows_of(stock(1, 4, PRC=[6, 5, None, 4]), min_price=5).eligible.tolist() == [True, True, False, False]
