"""A delisting's return is counted once, in the row's return and in earlier labels."""

from pathlib import Path

import pandas as pd
import pytest
from crsp_frames import DAYS, beside_others, own_rows, stock
from helpers import rows_of, table_of

from stocklstm import UserError
from stocklstm.data.synthetic.market import Market
from stocklstm.data.synthetic.sample_files import write_sample


@pytest.mark.parametrize(
    ("ret", "dlret", "code", "exchange", "expected"),
    [
        (-0.6, -0.9, 574, 1, -0.96),
        ("", -0.9, 574, 1, -0.9),
        (0, "", 500, 1, -0.3),
        (0, "S", 584, 2, -0.3),
        (0.1, -55, 520, 3, 1.1 * 0.45 - 1),
        (0.1, "", 233, 1, 0.1),
        (0.1, 0.5, 100, 1, 0.1),
    ],
)
def test_legacy_delisting(ret, dlret, code, exchange, expected):
    rows = own_rows(stock(1, 2, [0, ret], DLRET=["", dlret], DLSTCD=["", code], EXCHCD=exchange))
    assert rows.ret[1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("dlret", "code", "exchange", "expected"),
    [(-1, 574, 1, -1), ("", 574, 33, -0.55), ("", 501, 1, 0), ("", 519, 1, 0)],
)
def test_a_worthless_stock_loses_all_and_one_that_changes_exchange_nothing(dlret, code, exchange, expected):
    rows = own_rows(stock(1, 2, 0, DLRET=["", dlret], DLSTCD=["", code], EXCHCD=exchange))
    assert rows.ret[1] == pytest.approx(expected)


@pytest.mark.parametrize("same_day", [False, True])
def test_a_ciz_delisting_counts_once_inside_earlier_forward_returns(same_day):
    frame = stock(
        1,
        4,
        [0.1, 0.1, 0.1, -0.5],
        DlyDelFlg=list("NNNY"),
        DelRet=[None] * 3 + [-0.5],
        SecurityType=["EQTY"] * 3 + ["N/A"],
    )
    frame.loc[3, "date"] = DAYS[2 if same_day else 3]
    rows = rows_of(beside_others(frame).rename(columns={"date": "DlyCalDt", "RET": "DlyRet"})).query("id == 1")
    assert rows.ret.tolist() == pytest.approx([0.1, 0.1, -0.45] if same_day else [0.1, 0.1, 0.1, -0.5])
    assert rows.forward_return[0] == pytest.approx(1.1 * 1.1 * 0.5 - 1)


def test_a_stock_that_delists_two_days_into_the_horizon():
    rows = own_rows(stock(1, 8, DLRET=[None] * 7 + [-0.5]))
    assert rows.forward_return[5] == pytest.approx(1.01**2 * 0.5 - 1)
    assert rows.cumret_5d_y[5] == 0


def test_a_delisting_on_every_row_is_refused_and_zeros_are_not():
    with pytest.raises(UserError, match=r"data\.csv, line 3: .* earlier day too"):
        own_rows(stock(1, 8, DLSTCD=574))
    assert own_rows(stock(1, 8, DLRET=[0] * 7 + [-0.5])).ret.tolist() == pytest.approx([0.01] * 7 + [-0.495])


def test_a_stock_that_lists_on_the_last_day_of_another_is_not_folded_into_it():
    rows = rows_of(pd.concat([stock(1, 3, 0.01), stock(2, 3, 0.02, first=2)]))
    assert rows.ret.tolist() == pytest.approx([0.01] * 3 + [0.02] * 3)


def test_both_layouts_of_one_market_agree():
    market = Market(stocks=40, days=400, seed=2)
    columns = ["id", "date", "ret", "forward_return", "cumret_5d_y"]
    for layout in ("legacy", "ciz"):
        write_sample(Path(f"{layout}.csv"), market, layout)
    for options in ({}, {"common_stocks": True}):
        first, second = (rows_of(Path(f"{layout}.csv"), **options) for layout in ("legacy", "ciz"))
        pd.testing.assert_frame_equal(first[columns], second[columns], check_exact=True)
    assert table_of(Path("legacy.csv")).counts["delisting returns compounded in"] > 5
    assert set(first.id[~first.eligible]) == {10019, 10039}
