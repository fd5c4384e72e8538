"""Tables with columns for each stock, and the other shapes in which pandas saves a market."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import loaded, table_of
from vendor_market import DAILY, assert_returns, named

from stocklstm import StockDataModule, UserError

YAHOO = named(DAILY, Date="date", Ticker="ticker", Close="adjusted", Volume="volume").pivot(
    index="Date", columns="Ticker"
)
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
    "returns": DAILY.pivot(index="date", columns="permno", values="ret").rename(columns=str),
    "Qlib": named(DAILY, instrument="ticker", datetime="date", **{"$close": "adjusted", "$factor": "factor"}).set_index(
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
    assert_returns(loaded(StockDataModule(frame if way == "frame" else f"data.{way}")).samples.table, DAILY)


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
    frame = DAILY.set_index(["ticker", "date"])[["ret"]].rename_axis([None, None])
    assert_returns(loaded(StockDataModule(frame)).samples.table, DAILY)


def test_a_row_of_units_is_not_taken_for_tickers():
    for columns, units in (
        (["ticker", "date", "close", "adjusted"], ",,USD,USD"),
        (["date", "close", "adjusted", "volume"], ",USD,USD,shares"),
    ):
        header, rows = DAILY[:60][columns].to_csv(index=False).split("\n", 1)
        table = table_of(f"{header}\n{units}\n{rows}")
        assert "passed over 1 line(s) below the header" in str(table.warnings)
        assert table.fingerprint == table_of(f"{header}\n{rows}").fingerprint


def test_columns_of_two_levels_beside_an_index_of_stocks():
    frame = SHAPES["Qlib"].set_axis(pd.MultiIndex.from_product([["feature"], ["$close", "$factor"]]), axis=1)
    assert_returns(loaded(StockDataModule(frame)).samples.table, DAILY)


@pytest.mark.parametrize("blank", ["\n\n", "\n   \n", "\r\r\n"])
@pytest.mark.parametrize("values", ["adjusted", ["close", "adjusted"]])
def test_blank_lines_do_not_hide_a_wide_tables_shape(values, blank):
    wide = DAILY.pivot(index="date", columns="ticker", values=values).rename(columns={"adjusted": "Adj Close"})
    Path("wide.csv").write_bytes(wide.rename(columns={"LOW": "CCC"}).to_csv(lineterminator=blank).encode())
    assert_returns(table_of(Path("wide.csv")), DAILY)
