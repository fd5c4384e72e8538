"""One synthetic market, written as each vendor writes it. Every file must give the market's returns."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import table_of
from vendor_market import DAILY, MONTHLY, assert_returns, named

from stocklstm import UserError

CRSP = DAILY[["permno", "date", "ret", "close", "ticker"]]


def compustat(frame, **columns):
    issues = {"gvkey": np.where(frame.permno == 10003, 1691, 1690), "iid": np.where(frame.permno == 10002, "02", "01")}
    return named(frame, **issues, datadate=frame.date.dt.strftime("%Y%m%d"), **columns)


def tushare(**columns):
    return named(
        DAILY, ts_code=DAILY.ticker + ".SZ", trade_date=DAILY.date.dt.strftime("%Y%m%d"), close="close", **columns
    )[::-1]


TRFD = (DAILY.adjusted / DAILY.close * DAILY.factor).where(DAILY.permno != 10003)  # blank for a stock that never paid


FILES = {
    "RETX, without": (
        named(DAILY, PERMNO="permno", date="date", PRC="close", CFACPR="factor", RETX="retx"),
        DAILY,
        "retx",
    ),
    "DlyRetx, without": (named(DAILY, PERMNO="permno", DlyCalDt="date", DlyPrc="close", DlyRetx="retx"), DAILY, "retx"),
    "MthRet, with ": (named(MONTHLY, PERMNO="permno", MthCalDt="date", MthRetx="retx", MthRet="ret"), MONTHLY, "ret"),
    "from ret, with ": (
        named(MONTHLY, permno="permno", yyyymm=MONTHLY.date.dt.strftime("%Y%m"), ret="ret"),
        MONTHLY,
        "ret",
    ),
    "trfd, with ": (compustat(DAILY, prccd="close", ajexdi="factor", trfd=TRFD), DAILY, "ret"),
    "ajexdi, without": (compustat(DAILY, prccd="close", ajexdi="factor"), DAILY, "retx"),
    "trt1m, in per cent, with ": (
        compustat(MONTHLY, prccm="close", ajexm="factor", trt1m=100 * MONTHLY.ret),
        MONTHLY,
        "ret",
    ),
    "pct_chg": (tushare(pct_chg=100 * DAILY.ret), DAILY, "ret"),
    "pre_close": (tushare(pre_close=DAILY.close / (1 + DAILY.ret)), DAILY, "ret"),
    "adj_factor": (tushare(adj_factor=DAILY.adjusted / DAILY.close), DAILY, "ret"),
    "涨跌幅": (named(DAILY, 日期="date", 股票代码="permno", 收盘="close", 涨跌幅=100 * DAILY.ret), DAILY, "ret"),
    "pctChg": (
        named(DAILY, date="date", code="ticker", close="close", pctChg=[f"{100 * r}%" for r in DAILY.ret]),
        DAILY,
        "ret",
    ),
    "Dretwd": (named(DAILY, Stkcd="permno", Trddt="date", Clsprc="close", Dretwd="ret"), DAILY, "ret"),
    "splitFactor, without": (
        named(DAILY, ticker="ticker", date="date", close="close", splitFactor="split"),
        DAILY,
        "retx",
    ),
    "AdjustmentFactor": (
        named(
            DAILY, SecuritiesCode="permno", Date="date", Close="close", AdjustmentFactor=1 / np.roll(DAILY.split, -1)
        ),
        DAILY,
        "retx",
    ),
    "change in close": (named(DAILY, date="date", close="adjusted", sector=["x"] * 180, Name="ticker"), DAILY, "ret"),
    "change in Close": (named(DAILY, Date="date", Close="adjusted", Firma="ticker").sort_values("Date"), DAILY, "ret"),
}


@pytest.mark.parametrize("said", FILES)
def test_the_best_return_is_used_and_named(said):
    frame, truth, column = FILES[said]
    table = table_of(frame)
    assert_returns(table, truth, column)
    assert said in table.returns


def test_compustat_tells_a_companys_issues_apart():
    assert table_of(FILES["trfd, with "][0]).ids == ["001690-01", "001690-02", "001691-01"]


def test_a_factor_on_closes_that_are_already_adjusted_makes_no_return():
    frame = named(
        DAILY, ts_code="ticker", trade_date="date", close=DAILY.close / DAILY.factor, adj_factor=1 / DAILY.factor
    )
    table = table_of(frame)
    assert [doubt.name for doubt in table.doubts] == ["adjusted_twice"]
    assert np.nanmax(table.column("ret")) < 0.2


@pytest.mark.parametrize("filler", [np.nan, True])
def test_a_stock_without_adjusted_closes_uses_its_closes(filler):
    frame = named(
        DAILY,
        symbol="ticker",
        date="date",
        close="close",
        adjusted=DAILY.adjusted.astype(object).mask(DAILY.ticker == "LOW", filler),
    )
    assert_returns(table_of(frame), DAILY)


def test_a_per_cent_column_of_fractions_is_refused():
    with pytest.raises(UserError, match=r"--data\.columns\.ret=pct_chg"):
        table_of(tushare(pct_chg=DAILY.ret))
    frame = named(DAILY, permno="permno", date="date", ret=100 * DAILY.ret)
    with pytest.raises(UserError, match=r"--data\.columns\.ret_percent=ret"):
        table_of(frame)
    assert_returns(table_of(frame, columns={"ret_percent": "ret"}), DAILY)


def test_investing_com():
    Path("all").mkdir()
    for ticker, stock in DAILY[::-1].groupby("ticker"):
        volume = [f"{each / 1e6:.2f}M" if each >= 1e6 else f"{each / 1e3:.2f}K" for each in stock.volume]
        columns = {
            "Date": stock.date.dt.strftime("%m/%d/%Y"),
            "Price": stock.close.map("{:,.6f}".format),
            "Vol.": volume,
            "Change %": stock.retx.map("{:.2%}".format),
        }
        pd.DataFrame(columns).to_csv(f"all/{ticker}.csv", index=False, quoting=1)
    Path("all/empty.csv").touch()
    table = table_of(Path("all"), extra_features=["Vol."])
    assert_returns(table, DAILY, "retx", 5e-5)
    np.testing.assert_allclose(table.column("Vol."), DAILY.volume, rtol=1e-6)


@pytest.mark.parametrize("pattern", ["%Y%m", "%Y-%m", "%Ym%m", "%b %Y", "%m/%Y"])
def test_a_month_means_its_last_day(pattern):
    assert table_of(MONTHLY.assign(date=MONTHLY.date.dt.strftime(pattern))).dates[:2] == ["2015-01-31", "2015-02-28"]


@pytest.mark.parametrize("way", ["offset", "bare", "unix", "parquet"])
def test_local_midnight_saved_as_utc(way):
    moments = DAILY.date.dt.tz_localize("Asia/Shanghai").dt.tz_convert("UTC")
    if way == "unix":
        moments = moments.dt.as_unit("s").astype("int64")
    frame = CRSP.assign(date=moments.dt.tz_localize(None) if way == "bare" else moments)
    content = frame.to_parquet() if way == "parquet" else frame
    (doubt,) = [doubt for doubt in table_of(content).doubts if doubt.fix]
    assert doubt.name == "timezone"
    assert "--data.timezone=" in doubt.fix
    right = table_of(content, timezone="Asia/Shanghai")
    assert right.fingerprint == table_of(CRSP, timezone="America/New_York").fingerprint == table_of(CRSP).fingerprint
    assert not right.doubts


def test_an_unknown_file_is_answered_with_the_options_to_add():
    frame = named(DAILY, Tag="date", Firma="ticker", Kurs="adjusted")
    with pytest.raises(UserError, match=r"--data.date_column=Tag --data.id_column=Firma .*columns are: Tag, Firma"):
        table_of(frame)
    with pytest.raises(UserError, match=r"--data.id_column=a or --data.id_column=b"):
        table_of(named(DAILY, date="date", a="ticker", b=DAILY.ticker + " Inc", close="close"))
    chinese = FILES["涨跌幅"][0].to_csv(index=False).encode("gbk")
    with pytest.raises(UserError, match=r"data\.encoding"):
        table_of(gzip.compress(chinese))
    assert_returns(table_of(chinese, encoding="gbk"), DAILY)
