"""Stata, SAS, Feather, Parquet and Excel give the table that the CSV gives."""

import zipfile
from pathlib import Path

import pandas as pd
import pyreadstat
import pytest
from helpers import price_frame, table_of
from vendor_market import DAILY, MONTHLY, TICKERS, assert_returns

from stocklstm import UserError
from stocklstm.ingest.read import binary_formats

CRSP = DAILY[["permno", "date", "ret", "close", "ticker"]]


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
        (
            "b.sas7bdat",
            lambda path: pyreadstat.write_sas7bdat(CRSP.assign(date=DAILY.date.dt.date), path) or in_zip(path),
        ),
        ("a.feather", lambda path: CRSP.to_feather(path, chunksize=50)),
        ("by_stock", lambda path: CRSP.to_parquet(path, partition_cols=["permno"])),
        ("by_day", lambda path: CRSP.assign(year=2015).to_parquet(path, partition_cols=["year", "date"])),
    ],
)
def test_other_formats_give_the_table_of_the_csv(name, write, monkeypatch):
    monkeypatch.setattr(binary_formats, "PIECE_ROWS", 70)
    monkeypatch.setattr(binary_formats, "SAS_PIECE_CELLS", 280)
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
        for ticker, stock in DAILY.groupby("ticker"):
            stock[["date", "ret"]].to_excel(book, sheet_name=ticker, index=False, startrow=2)
    table = table_of(Path("book.xlsx"))
    assert_returns(table, DAILY)
    assert table.ids == TICKERS and "About" in str(table.warnings)


def test_statas_labelled_tickers_and_months():
    MONTHLY.assign(ticker=MONTHLY.ticker.astype("category"))[["ticker", "date", "ret"]].to_stata(
        "a.dta", convert_dates={"date": "tm"}
    )
    table = table_of(Path("a.dta"))
    assert_returns(table, MONTHLY)
    assert table.ids == TICKERS and table.dates[0] == "2015-01-31"


def test_a_sheet_that_would_be_lost_is_a_doubt():
    prices = price_frame(stocks=2, periods=30).drop(columns="id")

    def table(second):
        with pd.ExcelWriter("book.xlsx") as book:
            prices[:30].to_excel(book, sheet_name="AAA", index=False)
            second.to_excel(book, sheet_name="BBB", index=False)
            pd.DataFrame({"date": prices.date, "note": "synthetic"}).to_excel(book, sheet_name="Notes", index=False)
        return table_of(Path("book.xlsx"))

    (doubt,) = table(prices[30:].drop(columns="shares")).doubts
    assert (doubt.name, "sheets BBB seem" in doubt.finding) == ("sheets", True)
    mended = table(prices[30:])
    assert (mended.ids, mended.doubts) == (["AAA", "BBB"], [])
