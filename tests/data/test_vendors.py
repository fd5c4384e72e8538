"""One synthetic market, written as each vendor writes it. Every file must give the market's returns."""

import gzip
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from helpers import TINY, loaded, rows_of, saved, table_of, words

import stocklstm
from stocklstm import StockDataModule, UserError
from stocklstm.data.read import formats

TICKERS = ["AAA", "BBB", "LOW"]


def make_market(frequency="B", periods=60):
    """AAA splits 7 for 1 and BBB pays 3%, both in period 20."""
    random, dates, stocks = np.random.default_rng(0), pd.date_range("2015-01-05", periods=periods, freq=frequency), []
    for n, ticker in enumerate(TICKERS):
        retx, event = random.normal(0, 0.015, periods).round(6), np.arange(periods) == 20
        ret, factor = retx + 0.03 * event * (n == 1), np.where((np.arange(periods) < 20) & (n == 0), 7.0, 1.0)
        close = 50 * np.cumprod(1 + retx) * factor
        columns = {"permno": 10001 + n, "ticker": ticker, "date": dates, "ret": ret, "retx": retx, "close": close}
        columns |= {"factor": factor, "adjusted": np.cumprod(1 + ret), "volume": random.integers(1, 999, periods) * 1e4}
        stocks.append(pd.DataFrame(columns | {"split": np.where(event & (n == 0), 7.0, 1.0)}))
    return pd.concat(stocks, ignore_index=True)


D, M = make_market(), make_market("BME")


def assert_returns(table, truth, column="ret", tolerance=1e-9):
    rows = pd.read_parquet(table.parquet)
    assert len(table.ids) == 3 and (pd.DatetimeIndex(rows.date).to_period("M") == truth.date.dt.to_period("M")).all()
    later = truth.date > truth.date[0]
    np.testing.assert_allclose(rows.ret[later], truth[column][later], atol=tolerance)
    assert not any("split" in warning for warning in table.warnings)


def named(frame, **columns):
    return pd.DataFrame({name: frame[value] if isinstance(value, str) else value for name, value in columns.items()})


def compustat(frame, **columns):
    issues = {"gvkey": np.where(frame.permno == 10003, 1691, 1690), "iid": np.where(frame.permno == 10002, "02", "01")}
    return named(frame, **issues, datadate=frame.date.dt.strftime("%Y%m%d"), **columns)


def tushare(**columns):
    return named(D, ts_code=D.ticker + ".SZ", trade_date=D.date.dt.strftime("%Y%m%d"), close="close", **columns)[::-1]


TRFD = (D.adjusted / D.close * D.factor).where(D.permno != 10003)  # blank for a stock that never paid
FILES = {
    "RETX, without": (named(D, PERMNO="permno", date="date", PRC="close", CFACPR="factor", RETX="retx"), D, "retx"),
    "DlyRetx, without": (named(D, PERMNO="permno", DlyCalDt="date", DlyPrc="close", DlyRetx="retx"), D, "retx"),
    "MthRet, with ": (named(M, PERMNO="permno", MthCalDt="date", MthRetx="retx", MthRet="ret"), M, "ret"),
    "from ret, with ": (named(M, permno="permno", yyyymm=M.date.dt.strftime("%Y%m"), ret="ret"), M, "ret"),
    "trfd, with ": (compustat(D, prccd="close", ajexdi="factor", trfd=TRFD), D, "ret"),
    "ajexdi, without": (compustat(D, prccd="close", ajexdi="factor"), D, "retx"),
    "trt1m, in per cent, with ": (compustat(M, prccm="close", ajexm="factor", trt1m=100 * M.ret), M, "ret"),
    "pct_chg": (tushare(pct_chg=100 * D.ret), D, "ret"),
    "pre_close": (tushare(pre_close=D.close / (1 + D.ret)), D, "ret"),
    "adj_factor": (tushare(adj_factor=D.adjusted / D.close), D, "ret"),
    "涨跌幅": (named(D, 日期="date", 股票代码="permno", 收盘="close", 涨跌幅=100 * D.ret), D, "ret"),
    "pctChg": (named(D, date="date", code="ticker", close="close", pctChg=[f"{100 * r}%" for r in D.ret]), D, "ret"),
    "Dretwd": (named(D, Stkcd="permno", Trddt="date", Clsprc="close", Dretwd="ret"), D, "ret"),
    "splitFactor, without": (named(D, ticker="ticker", date="date", close="close", splitFactor="split"), D, "retx"),
    "AdjustmentFactor": (
        named(D, SecuritiesCode="permno", Date="date", Close="close", AdjustmentFactor=1 / np.roll(D.split, -1)),
        D,
        "retx",
    ),
    "change in close": (named(D, date="date", close="adjusted", sector=["x"] * 180, Name="ticker"), D, "ret"),
    "change in Close": (named(D, Date="date", Close="adjusted", Firma="ticker").sort_values("Date"), D, "ret"),
}


@pytest.mark.parametrize("said", FILES)
def test_the_best_return_is_used_and_named(said):
    frame, truth, column = FILES[said]
    table = table_of(frame)
    assert_returns(table, truth, column)
    assert said in table.returns


def test_compustat_tells_a_companys_issues_apart():
    assert table_of(FILES["trfd, with "][0]).ids == ["001690-01", "001690-02", "001691-01"]


def test_raw_closes_that_jump_by_a_splits_ratio_get_a_warning(command):
    output = command("prepare", f"--data.path={saved(D[['ticker', 'date', 'close']])}", "--data.look_back=2")
    assert "Returns from the change in close, without dividends" in output
    assert "1 closes jump by a split's ratio, such as AAA on 2015-02-02" in output


def test_a_per_cent_column_of_fractions_is_refused():
    with pytest.raises(UserError, match=r"--data\.columns\.ret=pct_chg"):
        table_of(tushare(pct_chg=D.ret))
    frame = named(D, permno="permno", date="date", ret=100 * D.ret)
    with pytest.raises(UserError, match=r"--data\.columns\.ret_percent=ret"):
        table_of(frame)
    assert_returns(table_of(frame, columns={"ret_percent": "ret"}), D)


def test_investing_com():
    Path("all").mkdir()
    for ticker, stock in D[::-1].groupby("ticker"):
        volume = [f"{each / 1e6:.2f}M" if each >= 1e6 else f"{each / 1e3:.2f}K" for each in stock.volume]
        columns = {"Date": stock.date.dt.strftime("%m/%d/%Y"), "Price": stock.close.map("{:,.6f}".format)}
        columns |= {"Vol.": volume, "Change %": stock.retx.map("{:.2%}".format)}
        pd.DataFrame(columns).to_csv(f"all/{ticker}.csv", index=False, quoting=1)
    Path("all/empty.csv").touch()
    assert_returns(table := table_of(Path("all"), extra_features=["Vol."]), D, "retx", 5e-5)
    np.testing.assert_allclose(table.column("Vol."), D.volume, rtol=1e-6)


YAHOO = named(D, Date="date", Ticker="ticker", Close="adjusted", Volume="volume").pivot(index="Date", columns="Ticker")
YAHOO = YAHOO.rename_axis(columns=["Price", "Ticker"])
SHAPES = {
    "as downloaded": YAHOO,
    "by ticker": YAHOO.swaplevel(axis=1).sort_index(axis=1),
    "no names": YAHOO.rename_axis(index=None, columns=[None, None]),
    "index reset": YAHOO.reset_index(),
    "flattened": YAHOO.set_axis(["_".join(pair) for pair in YAHOO.columns], axis=1),
    "stacked": YAHOO.stack(),
    "closes": YAHOO["Close"],
    "closes, no names": YAHOO["Close"].rename_axis(index=None, columns=None),
    "returns": D.pivot(index="date", columns="permno", values="ret").rename(columns=str),
    "Qlib": named(D, instrument="ticker", datetime="date", **{"$close": "adjusted", "$factor": "factor"}).set_index(
        ["instrument", "datetime"]
    ),
}


@pytest.mark.parametrize("way", ["csv", "parquet", "xlsx", "frame"])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_way_that_pandas_saves_a_market(shape, way):
    frame = SHAPES[shape]
    if way == "xlsx":
        frame.to_excel("data.xlsx", merge_cells=frame.index.nlevels == 1)
    elif way != "frame":
        getattr(frame, f"to_{way}")(f"data.{way}")
    assert_returns(loaded(StockDataModule(frame if way == "frame" else f"data.{way}")).samples.table, D)


def test_a_wide_table_has_no_rows_before_a_listing_and_names_the_stock_in_an_error():
    closes = YAHOO["Close"].astype(object)
    closes.iloc[:10, 1] = np.nan
    assert table_of(closes.to_csv()).stock_rows == [60, 50, 60]
    closes.iloc[30, 1] = "oops"
    with pytest.raises(UserError, match="line 32, column 'BBB'"):
        table_of(closes.to_csv())


def test_a_table_that_may_be_one_stocks_features_asks():
    text = YAHOO["Close"].set_axis(["rsi", "sma_20", "momentum"], axis=1).to_csv()
    with pytest.raises(UserError, match=r"--data\.wide=closes"):
        table_of(text)
    assert table_of(text, wide="closes").ids == ["momentum", "rsi", "sma_20"]


def test_an_unnamed_index_of_ids_and_dates():
    frame = D.set_index(["ticker", "date"])[["ret"]].rename_axis([None, None])
    assert_returns(loaded(StockDataModule(frame)).samples.table, D)


CRSP = D[["permno", "date", "ret", "close", "ticker"]]


def in_zip(path):
    with zipfile.ZipFile("wrds.zip", "w") as archive:
        archive.write(path)
    return "wrds.zip"


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.dta", lambda path: CRSP.to_stata(path, write_index=False, convert_dates={"date": "td"})),
        ("a.dta.gz", lambda path: CRSP.to_stata(path, write_index=False, version=118)),
        ("a.sas7bdat", lambda path: pyreadstat.write_sas7bdat(CRSP, path)),
        ("b.sas7bdat", lambda path: pyreadstat.write_sas7bdat(CRSP.assign(date=D.date.dt.date), path) or in_zip(path)),
        ("a.feather", lambda path: CRSP.to_feather(path, chunksize=50)),
        ("by_stock", lambda path: CRSP.to_parquet(path, partition_cols=["permno"])),
        ("by_day", lambda path: CRSP.assign(year=2015).to_parquet(path, partition_cols=["year", "date"])),
    ],
)
def test_other_formats_give_the_table_of_the_csv(name, write, monkeypatch):
    monkeypatch.setattr(formats, "PIECE_ROWS", 70)
    monkeypatch.setattr(formats, "SAS_PIECE_CELLS", 280)
    assert table_of(Path(write(name) or name)).fingerprint == table_of(CRSP).fingerprint


@pytest.mark.parametrize("name", ["a.dta", "a.sas7bdat", "a.feather", "a.xlsx"])
def test_a_file_that_is_cut_short_is_refused(name):
    writers = {"dta": CRSP.to_stata, "feather": CRSP.to_feather, "xlsx": CRSP.to_excel}
    writers.get(name[2:], lambda path: pyreadstat.write_sas7bdat(CRSP, path))(name)
    content = Path(name).read_bytes()
    with pytest.raises(UserError, match=f"{name}.*(cut short|damaged)"):
        table_of(content[: len(content) * 3 // 4], name)


def test_a_workbook_with_a_title_a_sheet_for_each_stock_and_notes():
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"note": ["synthetic"]}).to_excel(book, sheet_name="About", index=False)
        for ticker, stock in D.groupby("ticker"):
            stock[["date", "ret"]].to_excel(book, sheet_name=ticker, index=False, startrow=2)
    assert_returns(table := table_of(Path("book.xlsx")), D)
    assert table.ids == TICKERS and "About" in str(table.warnings)


@pytest.mark.parametrize("pattern", ["%Y%m", "%Y-%m", "%Ym%m", "%b %Y", "%m/%Y"])
def test_a_month_means_its_last_day(pattern):
    assert table_of(M.assign(date=M.date.dt.strftime(pattern))).dates[:2] == ["2015-01-31", "2015-02-28"]


@pytest.mark.parametrize("way", ["offset", "bare", "unix", "parquet"])
def test_local_midnight_saved_as_utc(way):
    moments, options = D.date.dt.tz_localize("Asia/Shanghai").dt.tz_convert("UTC"), {}
    if way == "unix":
        moments, options = moments.dt.as_unit("s").astype("int64"), {"date_format": "unix"}
    frame = CRSP.assign(date=moments.dt.tz_localize(None) if way == "bare" else moments)
    content = frame.to_parquet() if way == "parquet" else frame
    assert any("data.timezone" in warning for warning in table_of(content, **options).warnings)
    right = table_of(content, timezone="Asia/Shanghai", **options)
    assert right.fingerprint == table_of(CRSP, timezone="America/New_York").fingerprint == table_of(CRSP).fingerprint
    assert not any("data.timezone" in warning for warning in right.warnings)


def test_an_unknown_file_is_answered_with_the_options_to_add():
    frame = named(D, Tag="date", Firma="ticker", Kurs="adjusted")
    with pytest.raises(UserError, match=r"--data.date_column=Tag --data.id_column=Firma .*columns are: Tag, Firma"):
        table_of(frame)
    with pytest.raises(UserError, match=r"--data.id_column=a or --data.id_column=b"):
        table_of(named(D, date="date", a="ticker", b=D.ticker + " Inc", close="close"))
    chinese = FILES["涨跌幅"][0].to_csv(index=False).encode("gbk")
    with pytest.raises(UserError, match=r"data\.encoding"):
        table_of(gzip.compress(chinese))
    assert_returns(table_of(chinese, encoding="gbk"), D)


def test_a_run_that_was_trained_on_raw_closes_keeps_them_and_says_so(command):
    path = saved(FILES["RETX, without"][0].drop(columns="CFACPR"))
    assert rows_of(path, reading_version=1).ret.min() < -0.8 < rows_of(path).ret.min()
    options = TINY | {"data.path": path, "data.look_back": 3, "data.horizon": 1, "name": "old"}
    run = stocklstm.fit(None, options | {"data.reading_version": 1})
    assert "RETX is not used" in command("fit", *words(options), "--ckpt_path=last", "--trainer.max_epochs=3")
    assert "RETX is not used" in command("report", run.folder)


def test_a_row_of_units_is_not_taken_for_tickers():
    for columns, units in (
        (["ticker", "date", "close", "adjusted"], ",,USD,USD"),
        (["date", "close", "adjusted", "volume"], ",USD,USD,shares"),
    ):
        header, rows = D[:60][columns].to_csv(index=False).split("\n", 1)
        with pytest.raises(UserError, match="line 2"):
            table_of(f"{header}\n{units}\n{rows}")


def test_statas_labelled_tickers_and_months():
    M.assign(ticker=M.ticker.astype("category"))[["ticker", "date", "ret"]].to_stata(
        "a.dta", convert_dates={"date": "tm"}
    )
    assert_returns(table := table_of(Path("a.dta")), M)
    assert table.ids == TICKERS and table.dates[0] == "2015-01-31"


def test_a_factor_on_closes_that_are_already_adjusted_gets_a_warning():
    frame = named(D, ts_code="ticker", trade_date="date", close=D.close / D.factor, adj_factor=1 / D.factor)
    assert "adjusted twice" in str(table_of(frame).warnings)


@pytest.mark.parametrize("filler", [np.nan, True])
def test_a_stock_without_adjusted_closes_uses_its_closes(filler):
    frame = named(
        D,
        symbol="ticker",
        date="date",
        close="close",
        adjusted=D.adjusted.astype(object).mask(D.ticker == "LOW", filler),
    )
    assert_returns(table_of(frame), D)


def test_columns_of_two_levels_beside_an_index_of_stocks():
    frame = SHAPES["Qlib"].set_axis(pd.MultiIndex.from_product([["feature"], ["$close", "$factor"]]), axis=1)
    assert_returns(loaded(StockDataModule(frame)).samples.table, D)


@pytest.mark.parametrize("blank", ["\n\n", "\n   \n", "\r\r\n"])
@pytest.mark.parametrize("values", ["adjusted", ["close", "adjusted"]])
def test_blank_lines_do_not_hide_a_wide_tables_shape(values, blank):
    wide = D.pivot(index="date", columns="ticker", values=values).rename(columns={"adjusted": "Adj Close"})
    Path("wide.csv").write_bytes(wide.rename(columns={"LOW": "CCC"}).to_csv(lineterminator=blank).encode())
    assert_returns(table_of(Path("wide.csv")), D)
