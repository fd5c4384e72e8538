"""Vendors' quirks that change a return, and the sheets of Bloomberg, Datastream and CSMAR. All data is synthetic."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import price_frame, rows_of, saved, table_of

from stocklstm import UserError

PRICES = price_frame(stocks=3, periods=60)[["id", "date", "close"]].assign(id=lambda rows: "S" + rows.id.astype(str))
CLOSES = PRICES.pivot(index="date", columns="id", values="close")
RETURNS = PRICES.groupby("id").close.pct_change()
IS_LATER = (PRICES.id == "S0") & (PRICES.date >= "2001-02-01")
FIRST_LATER = IS_LATER.argmax()


def workbook(rows):
    width = max(map(len, rows))
    padded = [[*row, *[None] * (width - len(row))] for row in rows]
    pd.DataFrame(padded).to_excel("sheet.xlsx", header=False, index=False)
    return Path("sheet.xlsx").absolute()


@pytest.mark.parametrize("description", ["Volume", "Total Return Index"])
def test_bloombergs_sheet_with_several_fields_for_each_ticker(description):
    top = [["Start Date", "2001-01-01"], [], [None, *[cell for name in CLOSES for cell in (f"{name} US Equity", None)]]]
    top += [[None, *["Last Price", description] * 3], ["Dates", *["PX_LAST", "PX_VOLUME"] * 3]]
    rows = [[date, *[cell for close in closes for cell in (close, 100)]] for date, closes in CLOSES.iterrows()]
    rows[0][5:] = ["#N/A N/A"] * 2
    table = table_of(workbook(top + rows))
    assert table.ids == ["S0 US Equity", "S1 US Equity", "S2 US Equity"]
    assert "volume_5" in table.features
    np.testing.assert_allclose(table.column("ret")[:120], RETURNS[:120])


def test_datastreams_table_and_its_time_series():
    by_stock = CLOSES.T.rename(columns=lambda date: f"{date:%d/%m/%Y}").rename_axis("Code").reset_index()
    by_stock.insert(0, "Name", "FIRM " + by_stock.Code)
    assert table_of(by_stock).fingerprint == table_of(PRICES, name="long.csv").fingerprint
    with pytest.raises(UserError, match="several datatypes: MV, P"):
        table_of(by_stock.assign(Code=["S0(P)", "S0(MV)", "S1(P)"]))

    top = [
        ["Name", *[f"FIRM NUMBER {name}" for name in CLOSES]],
        ["Code", "90504(RI)", "90505(RI)", "9050X(RI)"],
        ["CURRENCY", *["U$"] * 3],
    ]
    np.testing.assert_allclose(
        rows_of(workbook(top + CLOSES.reset_index().to_numpy().tolist()), wide="closes").ret, RETURNS
    )


def test_csmars_download_has_a_description_and_three_header_rows():
    rows = PRICES.assign(close=RETURNS).dropna().to_numpy().tolist()
    path = workbook([["Stkcd", "Trddt", "Dretwd"], ["证券代码", "交易日期", "日个股回报率"], ["没有单位"] * 3, *rows])
    with zipfile.ZipFile("download.zip", "w") as archive:
        archive.write(path, "TRD_Dalyr.xlsx")
        archive.writestr("TRD_Dalyr[DES][xlsx].txt", "Stkcd [code] - the stock")
    table = table_of(Path("download.zip"))
    np.testing.assert_allclose(table.column("ret"), RETURNS.dropna())
    assert "passed over 2 line(s)" in str(table.warnings)


@pytest.mark.parametrize("name", ["涨跌幅", "pctChg", "RET"])
def test_a_return_that_only_repeats_a_raw_close_is_as_doubtful(name):
    raw = PRICES.assign(close=PRICES.close.mask(IS_LATER, PRICES.close / 2))
    scale = 1 if name == "RET" else 100
    names = {"close": "收盘", "date": "日期", "id": "股票代码"} if name == "涨跌幅" else {}
    doubtful = table_of(raw.assign(**{name: scale * raw.groupby("id").close.pct_change()}).rename(columns=names))
    assert "split's ratio" in str(doubtful.doubts)
    assert "only repeats the change" in doubtful.returns

    # This vendor allows for the split, so its fall by half in another stock is a real one.
    crashed = raw.assign(close=raw.close.mask(raw.index > 150, raw.close / 2))
    adjusted = crashed.groupby("id").close.pct_change().mask(IS_LATER, RETURNS)
    trusted = table_of(crashed.assign(**{name: scale * adjusted}).rename(columns=names))
    assert "split" not in str(trusted.doubts) + str(trusted.counts)


@pytest.mark.parametrize(
    ("column", "role"), [("Total Return Index", "adj_close"), ("hfq_close", "adj_close"), ("Stock Return", "ret")]
)
def test_a_column_that_may_give_a_better_return_is_named(column, role):
    frame = PRICES.assign(**{column: RETURNS if role == "ret" else PRICES.close, "Next Return": 0.0})
    (warning,) = [each for each in table_of(frame).warnings if "better return" in each]
    assert f"--data.columns.{role}={column}" in warning
    assert "better return" not in str(table_of(frame, columns={role: column}).warnings)


def test_compustat_globals_units_currencies_and_common_stocks():
    frame = PRICES.rename(columns={"id": "gvkey", "date": "datadate", "close": "prccd"})
    frame = frame.assign(iid="01W", qunit=1, curcdd="DEM", tpci=np.where(PRICES.id == "S2", "F", "0"))
    frame.loc[IS_LATER, ["prccd", "curcdd"]] = frame.assign(prccd=frame.prccd / 1.96, curcdd="EUR")
    frame.loc[100:119, ["prccd", "qunit"]] = frame.assign(prccd=frame.prccd * 1000, qunit=1000)
    rows = rows_of(frame, common_stocks=True)
    np.testing.assert_allclose(rows.ret, RETURNS.mask(RETURNS.index == FIRST_LATER))
    assert rows.eligible.tolist() == (PRICES.id != "S2").tolist()


def test_a_suspended_day_is_neither_predicted_nor_bought_on():
    frame = PRICES.assign(tradestatus=1)
    frame.loc[10:11, ["close", "tradestatus"]] = [frame.close[9], 0]
    rows = rows_of(frame, horizon=3)
    assert np.flatnonzero(~rows.eligible).tolist() == [10, 11]
    assert rows.forward_return[9:13].isna().tolist() == [False, True, True, False]
    assert rows.ret[12] == pytest.approx(PRICES.close[12] / PRICES.close[9] - 1)


@pytest.mark.parametrize(("frequency", "year", "month"), [("ME", 12, 1), ("W-FRI", 52, 4), ("QE", 4, 1)])
def test_slower_prices_get_features_that_suit_them(frequency, year, month):
    prices = price_frame(frequency, 4, 3 * year + 5).assign(
        volume=np.random.default_rng(0).integers(1, 99, 12 * year + 20)
    )
    table = table_of(prices)
    assert "blank on every row" not in str(table.warnings)
    assert "ret_250" not in table.features
    closes = prices.groupby("id").close
    np.testing.assert_allclose(
        table.column(f"momentum_{year}_{month}"), closes.shift(month) / closes.shift(year) - 1, atol=1e-6
    )
    assert table_of(prices, features=["ret_250"]).features == ["ret_250"]


def test_a_column_named_like_a_monthly_feature_stays_the_files_own():
    prices = saved(price_frame("ME", 4, 30).assign(ret_12=7))
    assert set(table_of(prices, features=["ret_12"]).column("ret_12")) == {7}
