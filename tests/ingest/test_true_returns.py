"""No split, missing day, new owner of a ticker or other currency makes a false figure. All prices are synthetic."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, rows_of, saved, table_of
from report_helpers import figures_only, random_scores  # noqa: F401

import stocklstm
from stocklstm import StockDataModule, UserError

DAYS = pd.bdate_range("2017-01-02", periods=400, name="date")
TICKERS = pd.Index(list("ABCDEF"), name="ticker")
RETURNS = pd.DataFrame(np.random.default_rng(0).normal(0, 0.015, (400, 6)), DAYS, TICKERS)
TRUE = 50 * (1 + RETURNS).cumprod()
SPLITS = pd.DataFrame({"symbol": TICKERS, "ex_date": DAYS[100:160:10], "split_ratio": [2, 5, 10, 1.5, 0.1, 2]})
QUICK = {"data.look_back": 2, "data.horizon": 1, "data.features": ["ret_1"]}


def long(**columns):
    return pd.concat({name: wide.T.stack() for name, wide in columns.items()}, axis=1).dropna(how="all").reset_index()


def raw_closes(splits=SPLITS):
    closes = TRUE.copy()
    for ticker, date, ratio in splits.itertuples(index=False):
        closes.loc[date:, ticker] /= ratio
    return closes


def wide(rows, column="ret"):
    return rows.astype({"date": DAYS.dtype}).pivot(index="date", columns="id", values=column)


def assert_true_returns(rows, closes=TRUE):
    np.testing.assert_allclose(wide(rows), closes.pct_change(), atol=1e-9)


def doubts(table):
    """By name, whether each refuses the file."""
    return {doubt.name: bool(doubt.fix) for doubt in table.doubts}


RAW = raw_closes()


@pytest.mark.parametrize(
    "beside_the_close",
    [
        {},
        {"prev_close": RAW.shift()},
        {"ret": RAW.pct_change()},
        {"adj_close": RAW},
        {"open": RAW, "volume": 1e6 / RAW},
    ],
    ids=lambda columns: "-".join(columns),
)
def test_raw_closes_with_splits_are_refused_and_actions_mend_them(beside_the_close):
    path = saved(long(close=RAW, **beside_the_close))
    with pytest.raises(UserError, match=r"(?s)A on 2017-05-22 \(-5.*--data.actions=FILE.*accept=\[splits\]"):
        StockDataModule(path).load()
    actions = str(saved(SPLITS, "actions.csv"))
    assert not StockDataModule(path, actions=actions).load().table.doubts
    assert_true_returns(rows_of(path, actions=actions))


@pytest.mark.usefixtures("figures_only")
def test_an_accepted_doubt_is_repeated_in_the_answer_and_goes_with_the_run():
    options = TINY | QUICK | {"data.path": saved(long(close=RAW)), "data.accept": ["splits"]}
    run = stocklstm.fit(None, options)
    report = stocklstm.report(run)
    assert "in doubt (splits)" in report.answer["headline"]
    assert any("jump by a split's ratio" in doubt for doubt in report.method["doubts"])
    assert len(stocklstm.predict(run, long(close=RAW[:-1])))
    with pytest.raises(UserError, match="Choose one of: splits"):
        stocklstm.fit(None, options | {"data.accept": ["split"]})


def test_a_few_unexplained_jumps_are_no_returns_and_are_counted():
    for closes, options in ((raw_closes(SPLITS[:1]), {}), (RAW, {"actions": str(saved(SPLITS[1:], "actions.csv"))})):
        table = table_of(long(close=closes), **options)
        expected = TRUE.pct_change()
        expected.iloc[100, 0] = np.nan
        np.testing.assert_allclose(wide(pd.read_parquet(table.parquet)), expected, atol=1e-9)
        assert table.counts["unexplained jumps by a split's ratio, read as no return"] == 1
        assert doubts(table) == {"splits": False}


@pytest.mark.parametrize("sign", ["heavy trading", "within the day", "after a halt", "no usual ratio"])
def test_a_real_crash_stays(sign):
    closes = raw_closes(SPLITS[:1].assign(split_ratio=1.75 if sign == "no usual ratio" else 2))
    columns = {"close": closes, "open": closes.copy(), "volume": 1e6 / closes}
    if sign == "heavy trading":
        columns["volume"].iloc[100, 0] *= 20
    if sign == "within the day":
        columns["open"].iloc[100, 0] *= 2
    rows = long(**columns).drop(range(90, 100) if sign == "after a halt" else [])
    assert wide(rows_of(rows)).iloc[100, 0] < -0.35


def test_actions_pay_dividends_wait_for_the_next_close_and_combine():
    closes = TRUE.drop(DAYS[200]).copy()
    closes.loc[DAYS[201] :, "A"] /= 6
    actions = f"ticker,Date,Dividends,Stock Splits\na,{DAYS[200]:%F},0,2\nA,{DAYS[201]:%F},,3\nZ,{DAYS[5]:%F},1,0\n"
    actions += f"B,{DAYS[50]:%F},0.5,0\n" * 2 + f"B,{DAYS[50]:%F},0.25,0\n"
    table = table_of(long(close=closes), actions=str(saved(actions, "actions.csv")))
    expected = TRUE.drop(DAYS[200]).pct_change()
    expected.iloc[50, 1] += 0.75 / TRUE.iloc[49, 1]
    np.testing.assert_allclose(wide(pd.read_parquet(table.parquet)), expected, atol=1e-9)
    assert table.counts["repeated actions merged"] == table.counts["actions of other stocks or dates, not used"] == 1


@pytest.mark.parametrize(("closes", "power"), [(TRUE, 1), (RAW, -1)], ids=["adjusted already", "upside down"])
def test_actions_that_do_not_fit_the_closes_are_refused(closes, power):
    actions = saved(SPLITS.assign(split_ratio=SPLITS.split_ratio**power), "actions.csv")
    assert doubts(table_of(long(close=closes), actions=str(actions)))["adjusted_twice"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("symbol,ex_date,split_ratio\nA,2017-03-01,2:1\n", "line 2.*'2:1' is no amount"),
        ("symbol,ex_date,dividend\nA,2017-03-01,-1\n", "is no amount"),
        ("symbol,ex_date,dividend\nA,2017-03-01,150%\n", "'150%' is no amount"),
        ("symbol,ex_date,split_ratio\nA,2017-03-01,inf\n", "'inf' is no amount"),
        ("symbol,ex_date,dividend\nA.NS,2017-03-01,1\n", "such as 'A.NS', is in the data"),
        ("symbol,ex_date,purpose\nA,2017-03-01,bonus\n", "no file of splits and dividends"),
    ],
)
def test_bad_actions_are_refused(text, message):
    with pytest.raises(UserError, match=message):
        table_of(long(close=RAW), actions=str(saved(text, "actions.csv")))


def test_an_exchanges_daily_files_need_no_preprocessing():
    rows = long(CLOSE=TRUE, PREVCLOSE=TRUE.shift(), TOTTRDQTY=TRUE * 0 + [1, 1, 1, 900, 900, 900])
    rows = rows[rows.date < DAYS[30]].rename(columns={"ticker": "SYMBOL"})
    rows = pd.concat(
        [rows.assign(SERIES=np.where(rows.SYMBOL == "B", "BE", "EQ")), rows.assign(SERIES="N1", CLOSE=1000)]
    )
    Path("daily").mkdir()
    for date, day in rows.groupby("date"):
        day.drop(columns="date").assign(TIMESTAMP=f"{date:%d-%b-%Y}").to_csv(
            f"daily/cm{date:%d%b%Y}bhav.csv", index=False
        )

    with pytest.raises(UserError, match=r"--data.keep=\{SERIES: \[(EQ|N1)\]\}"):
        table_of(Path("daily"))
    found = rows_of(Path("daily"), keep={"series": ["eq", "BE"]}, min_traded_value=1e4)
    assert_true_returns(found, TRUE[:30])
    assert set(found.id[found.eligible]) == {"D", "E", "F"}
    with pytest.raises(UserError, match=r"no row's 'SERIES' is XX. It has: BE, EQ, N1"):
        table_of(Path("daily"), keep={"SERIES": "XX"})


@pytest.mark.parametrize("source", ["prev_close", "ret", "pct_chg"])
@pytest.mark.parametrize("missing_for", ["all", "one"])
def test_a_missing_day_does_not_lose_its_return(source, missing_for):
    given = {"prev_close": TRUE.shift(), "ret": TRUE.pct_change(), "pct_chg": 100 * TRUE.pct_change()}
    rows = long(close=TRUE, **{source: given[source]})
    rows = rows[(rows.date != DAYS[200]) | ((rows.ticker != "A") & (missing_for == "one"))]
    found = rows_of(rows)
    np.testing.assert_allclose(found.ret, rows.groupby("ticker").close.pct_change(), atol=1e-9)


def test_a_dividend_of_all_stocks_is_no_missing_day():
    returns = TRUE.pct_change()
    returns.iloc[200] += 0.02
    np.testing.assert_allclose(wide(rows_of(long(close=TRUE, ret=returns))), returns, atol=1e-9)


@pytest.mark.parametrize(
    ("ticker", "gap", "factor", "is_new"),
    [("A", 95, 15, True), ("A", 95, 0.05, True), ("A", 260, 1, True), ("A", 95, 0.8, False), ("600519", 95, 15, False)],
)
def test_a_ticker_that_another_firm_takes_over_is_a_new_stock(ticker, gap, factor, is_new):
    closes = TRUE.copy()
    closes.iloc[100 : 100 + gap, 0] = np.nan
    closes.iloc[100 + gap :, 0] *= factor
    rows = rows_of(long(adj_close=closes.rename(columns={"A": ticker}))).query("id == @ticker").reset_index()
    assert rows.loc[[100, 102], ["ret", "ret_5"]].isna().to_numpy().tolist() == [[is_new, is_new], [False, is_new]]
    over_the_gap = closes.iloc[99 if is_new else 100 + gap, 0] / closes.iloc[97, 0] - 1
    assert rows.forward_return[97] == pytest.approx(over_the_gap)


@pytest.mark.parametrize(("factor", "is_new"), [(15, True), (0.8, False)])
def test_a_gap_that_is_filled_with_the_last_close_is_still_a_gap(factor, is_new):
    closes = TRUE.copy()
    closes.iloc[100:195, 0] = np.nan
    closes.iloc[195:, 0] *= factor
    rows = rows_of(long(adj_close=closes.ffill(), volume=1000 * closes.notna())).query("id == 'A'").reset_index()
    assert np.isnan(rows.ret[195]) == is_new
    assert rows.forward_return[97] == pytest.approx(closes.iloc[99 if is_new else 195, 0] / closes.iloc[97, 0] - 1)


@pytest.mark.usefixtures("figures_only")
@pytest.mark.parametrize("is_filled", [False, True])
def test_a_strategy_does_not_hold_a_tickers_next_owner(is_filled):
    closes = TRUE.copy()
    closes.iloc[100:200, 0] = np.nan
    closes.iloc[200:, 0] *= 15
    prices = long(adj_close=closes.ffill(), volume=1000 * closes.notna()) if is_filled else long(adj_close=closes)
    prices = prices.rename(columns={"ticker": "id"})
    scores = prices[["id", "date"]].assign(score=prices.id.map(ord).where(prices.id != "A", 66.5))
    scores.loc[90:99, "score"] = 99
    report = stocklstm.report(scores[scores.date > DAYS[50]], prices, overrides=QUICK, top=1, hold=3)
    held = pd.read_parquet(report.folder / "holdings.parquet").query("id == 'A'")
    assert pd.Timestamp(held.date.max()) == DAYS[109]
    assert any(doubt.startswith("1 stock") for doubt in report.method["doubts"])


def test_a_named_column_is_used_or_refused():
    ratio = (RAW.shift() / RAW * TRUE / TRUE.shift()).fillna(1)
    rows = long(close=RAW, ret=RAW.pct_change(), prev_close=RAW.shift(), s=ratio, tri=TRUE, mcap=TRUE * 0 + 1, n=ratio)
    assert_true_returns(rows_of(rows, columns={"split_ratio": "s"}))
    assert_true_returns(rows_of(rows, columns={"adj_close": "tri"}))
    assert rows_of(rows, columns={"shares": "n"}).market_cap[0] == TRUE.iloc[0, 0]
    for named in ({"split_ratio": "s", "previous_close": "prev_close"}, {"high": "tri"}, {"forward_return": "s"}):
        with pytest.raises(UserError, match="would not be used"):
            table_of(rows, columns=named)


@pytest.mark.parametrize("vendor", ["sharadar", "norgate", "qlib"])
def test_filters_and_sizes_use_the_close_as_traded(vendor):
    adjusted = TRUE / 20
    traded = adjusted.mul(np.where(DAYS[300] > DAYS, 20, 1), axis=0)
    columns = {
        "sharadar": {"close": adjusted, "closeadj": 0.9 * adjusted, "closeunadj": traded},
        "norgate": {"Close": adjusted, "Unadjusted Close": traded},
        "qlib": {"$close": adjusted, "$factor": adjusted / traded},
    }[vendor]
    table = table_of(long(**columns, shares=TRUE * 0 + 3), min_price=10)
    rows = pd.read_parquet(table.parquet)
    assert_true_returns(rows)
    np.testing.assert_array_equal(wide(rows, "eligible"), traded >= 10)
    np.testing.assert_allclose(wide(rows, "market_cap"), 3 * traded)
    assert not table.doubts and "adj_close" not in str(table.warnings)


@pytest.mark.usefixtures("figures_only")
def test_a_filter_on_adjusted_prices_is_a_doubt():
    prices = long(**{"$close": TRUE}).rename(columns={"ticker": "id"})
    for options, is_doubted in (({}, False), ({"data.min_price": 5}, True)):
        report = stocklstm.report(random_scores(prices), prices, overrides=QUICK | options)
        assert any("which stocks will split" in doubt for doubt in report.method["doubts"]) == is_doubted


def test_no_feature_mixes_an_adjusted_and_a_raw_price():
    bars = {"open": RAW * 0.99, "high": RAW * 1.01, "low": RAW * 0.98}
    rows = rows_of(long(close=TRUE, closeunadj=RAW, **bars))
    np.testing.assert_allclose(rows[["intraday", "range_1"]], [[1 / 0.99 - 1, 0.03]] * len(rows), rtol=1e-5)

    path = saved(long(close=TRUE, **bars))
    mixed = ["range_1", "range_20", "close_in_range", "gap", "intraday"]
    with pytest.raises(UserError, match=rf"--data.exclude=\[{','.join(mixed)}\]"):
        StockDataModule(path).load()
    assert not StockDataModule(path, exclude=mixed).load().table.doubts


def compustat(**columns):
    rows = long(prccd=TRUE, **columns).rename(columns={"ticker": "gvkey", "date": "datadate"})
    return rows.assign(gvkey=1000 + rows.gvkey.map(ord))


def test_compustats_reason_gives_a_loss_only_when_the_stock_has_left():
    rows = compustat()
    rows["dlrsni"] = np.repeat(["02", "03", "01", "02", "", ""], 400)
    rows = rows[(rows.datadate < DAYS[300]) | (rows.gvkey > 1000 + ord("C"))]
    found = rows_of(rows).ret
    expected = rows.groupby("gvkey").prccd.pct_change().to_numpy().copy()
    expected[[299, 599]] = 0.7 * (1 + expected[[299, 599]]) - 1
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_nothing_is_ranked_across_currencies():
    rows = compustat(cshoc=TRUE * 0 + 1, cshtrd=TRUE * 0 + 1).assign(curcdd=np.repeat(["EUR"] * 4 + ["JPY"] * 2, 400))
    in_euros = rows_of(rows[rows.curcdd == "EUR"])
    rows.loc[rows.curcdd == "JPY", "prccd"] *= 130
    table = table_of(rows)
    found = pd.read_parquet(table.parquet)
    compared = ["size", "traded_value", "illiquidity_20", "market_cap"]
    pd.testing.assert_frame_equal(found[compared][:1600], in_euros[compared])
    assert found[compared][1600:].isna().all(axis=None)
    assert_true_returns(found)
    assert doubts(table) == {"currencies": False}
