"""Three stocks leave on one day with no known return: 1 fails on Nasdaq, 2 fails on NYSE, and 3 merges."""

import numpy as np
import pandas as pd
import pytest
from helpers import saved, table_of

from stocklstm import UserError

TYPES = ["DelActionType", "DelReasonType", "DelPaymentType", "DelStatusType"]
FAILS = ["GDR", "BKPY", "PRCF", "VCL"]
MERGES = ["MER", "UNAV", "CASH", "FPAY"]
WHY = pd.DataFrame([FAILS, FAILS, MERGES, ["N/A"] * 4], [1, 2, 3, 4], TYPES).rename_axis("PERMNO").reset_index()
DAYS = pd.bdate_range("2003-01-01", periods=8)


def ciz(prefix="Dly", days=DAYS):
    frame = pd.DataFrame([(stock, day) for stock in range(1, 5) for day in days[: 8 if stock == 4 else 5]])
    frame = frame.set_axis(["PERMNO", f"{prefix}CalDt"], axis=1)
    last = (frame.PERMNO < 4) & (frame[f"{prefix}CalDt"] == days[4])
    frame[f"{prefix}Ret"] = np.where(last, np.nan, 0.1)
    frame[f"{prefix}DelFlg"] = np.where(last, "Y", "N")
    return frame.assign(PrimaryExch=np.select([last, frame.PERMNO == 1], ["X", "Q"], "N")).merge(WHY)


def legacy():
    frame = ciz().dropna().rename(columns={"DlyCalDt": "date", "DlyRet": "ret"})
    return frame[["PERMNO", "date", "ret"]].assign(exchcd=np.where(frame.PERMNO == 1, 3, 1))


def last_returns(table):
    return table.column("ret")[table.stock_starts[1:] - 1].tolist()


def expected(*values):
    return pytest.approx([*values, 0.1], nan_ok=True)


@pytest.mark.parametrize("absent", [[], TYPES[1:], [TYPES[0], *TYPES[2:]], ["DlyDelFlg"]])
def test_a_blank_ciz_delisting_gets_the_legacy_convention(absent):
    table = table_of(ciz().drop(columns=absent))
    assert last_returns(table) == expected(-0.55, -0.3, np.nan)
    assert [count for rule, count in table.counts.items() if "missing delisting" in rule][:2] == [1, 1]


@pytest.mark.parametrize(
    ("reason", "code"),
    [("UNAV", 500), ("MVNM", 502), ("MVOT", 520), ("DEEX", 583), ("FING", 584), ("PUBI", 585), ("SERQ", 591)],
)
def test_a_ciz_reason_gives_the_loss_of_its_legacy_code(reason, code):
    events = saved(pd.DataFrame({"permno": [1, 2], "dlstdt": DAYS[4], "dlstcd": code}), "events.csv")
    by_code = last_returns(table_of(legacy(), delistings=events))[:2]
    by_reason = last_returns(table_of(ciz().replace("BKPY", reason)))[:2]
    assert by_reason == pytest.approx(by_code, nan_ok=True)


def test_columns_that_are_needed_are_asked_for():
    assert "DelActionType" in str(table_of(ciz().drop(columns=TYPES)).doubts)
    assert "PrimaryExch" in str(table_of(ciz().drop(columns="PrimaryExch")).doubts)
    assert "--data.delistings" in str(table_of(legacy()).doubts)
    assert "delisting" not in str(table_of(ciz()).doubts)


def test_a_months_flag_says_whether_its_return_holds_the_delisting():
    frame = ciz("Mth", pd.date_range("2003-01-01", periods=8, freq="BME")).assign(DelRet=np.nan)
    frame.loc[frame.MthDelFlg == "Y", ["MthRet", "MthDelFlg", "DelRet"]] = [
        [-0.2, "M", np.nan],
        [-0.6, "P", -0.5],
        [0.1, "G", 0.1],
    ]
    assert last_returns(table_of(frame)) == expected(0.8 * 0.45 - 1, -0.6, 0.21)


@pytest.mark.parametrize(("day", "factor", "rows"), [(3, 1.1, 4), (4, 1, 5), (6, 1, 5)])
def test_a_legacy_table_is_compounded_in_on_its_own_day(day, factor, rows):
    events = {"permno": [1, 2, 3, 4, 9], "dlstdt": DAYS[[day, day, day, 7, 2]], "dlstcd": [574, 574, 233, 100, 574]}
    path = saved(pd.DataFrame(events | {"dlret": ["S", -0.9, 0.05, "A", -1]}), "events.csv")
    table = table_of(legacy(), delistings=path)
    assert last_returns(table) == expected(*(factor * np.array([0.45, 0.1, 1.05]) - 1))
    assert table.stock_rows == [rows] * 3 + [8] and table.index["day"][rows - 1] == day
    saved(pd.DataFrame(events | {"dlret": -1.0}), "events.csv")
    assert last_returns(table_of(legacy(), delistings=path)) == expected(-1, -1, -1)


@pytest.mark.parametrize("absent", [[], ["DlyDelFlg"], "the rows"])
def test_a_ciz_table_counts_a_known_return_once(absent):
    prices = ciz().drop(columns=TYPES)
    prices.loc[(prices.PERMNO == 3) & prices.DlyRet.isna(), "DlyRet"] = 0.05
    prices = prices[prices.DlyDelFlg == "N"] if absent == "the rows" else prices.drop(columns=absent)
    path = saved(WHY[:3].assign(DelistingDt=DAYS[3], DelDlyDt=DAYS[4], DelRet=[None, None, 0.05]), "events.csv")
    assert last_returns(table_of(prices, delistings=path)) == expected(-0.55, -0.3, 0.05)


def test_a_table_of_other_stocks_is_refused():
    with pytest.raises(UserError, match="none of its stocks"):
        table_of(legacy(), delistings=saved("ticker,dlstdt,dlret\nAAA,2003-01-06,-0.5\n", "events.csv"))


def test_the_header_exchange_code_and_early_nasdaq_volume_are_told_of():
    frame = legacy().rename(columns={"exchcd": "hexcd"}).assign(shrcd=11, vol=5)
    warnings = str(table_of(frame, common_stocks=True).warnings)
    assert "HEXCD" in warnings and "before 2004" in warnings
    assert "HEXCD" not in str(table_of(frame).warnings)
    assert "2004" not in str(table_of(frame.assign(date=frame.date + pd.Timedelta(weeks=60))).warnings)


def test_ciz_is_known_by_its_return_too():
    assert last_returns(table_of(ciz().rename(columns={"DlyCalDt": "YYYYMMDD"}))) == expected(-0.55, -0.3, np.nan)


@pytest.mark.parametrize("frequency", ["MS", "BME"])
def test_a_table_finds_the_month_by_whichever_day_it_is_dated(frequency):
    prices = ciz("Mth", pd.date_range("2003-01-01", periods=8, freq=frequency)).drop(columns=TYPES)
    prices.loc[prices.MthDelFlg == "Y", ["MthRet", "MthDelFlg"]] = [[-0.4, "P"], [0.0, "M"], [0.1, "P"]]
    events = WHY[:3].assign(DelistingDt="2003-05-30", DelDlyDt="2003-06-02", DelRet=[-0.4, None, 0.05])
    table = table_of(prices, delistings=saved(events, "events.csv"))
    assert last_returns(table) == expected(-0.4, -0.3, 0.1) and table.stock_rows == [5, 5, 5, 8]
