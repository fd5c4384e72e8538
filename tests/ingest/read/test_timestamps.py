"""Counts since 1970, and the doubts about dates."""

import numpy as np
import pandas as pd
import pytest
from helpers import loaded, price_frame, saved, table_of

from stocklstm import StockDataModule, UserError
from stocklstm.ingest.read.dates import parse_dates
from stocklstm.ingest.recognise.first_rows import holds_dates

PRICES = price_frame(stocks=3, periods=40)
SECONDS = PRICES.date.dt.as_unit("s").astype("int64")


def days(words, date_format=None):
    return parse_dates(words, date_format, ["line 2"] * len(words)).astype(str).tolist()


@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
def test_any_unit_and_type_gives_the_table_of_plain_dates(unit):
    expected = table_of(PRICES).fingerprint
    for counts in (SECONDS * unit, SECONDS * float(unit)):
        assert table_of(PRICES.assign(date=counts)).fingerprint == expected
        assert table_of(PRICES.assign(date=counts).to_parquet()).fingerprint == expected


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["1546473599999999999"], ["2019-01-02"]),
        (["1,546,387,200", "1546473600,0"], ["2019-01-02", "2019-01-03"]),
        (["1546387200000", "1546473600000000"], ["2019-01-02", "2019-01-03"]),
        (["-1388448000000", "345600000", "15638400000"], ["1926-01-02", "1970-01-05", "1970-07-01"]),
    ],
    ids=["a day's last nanosecond", "marks", "a change of unit", "across 1970"],
)
def test_counts(words, expected):
    assert days(words) == expected


def test_a_count_that_may_be_something_else_needs_the_option():
    from_1960 = [str(count + 3653 * 86400) for count in SECONDS[:10]]
    for words in (["201901021600"], ["2019010216"], ["43467"], ["1.54639E+12", "1.54647E+12"], from_1960):
        with pytest.raises(UserError, match=r"is not a date.*unix"):
            days(words)
    assert days(["86400"], "unix") == ["1970-01-02"]
    assert not holds_dates(["594918104", "459200101", "191216100"])  # CUSIPs
    assert holds_dates(["1546387200", "1546473600"])


def test_a_side_files_shifted_timestamps_are_refused_until_it_has_a_zone():
    series = pd.DataFrame({"date": SECONDS[:40] * 1000, "x": np.arange(40.0)})
    right = table_of(PRICES, join=[{"path": saved(series, "x.csv"), "lag": 0}]).column("x")
    assert right[:40].tolist() == list(range(40))

    join = {"path": str(saved(series.assign(date=series.date - 9 * 3600_000), "x.csv")), "lag": 0}
    with pytest.raises(UserError, match=r"(?s)x\.csv: Times such as.*Asia/Tokyo.*data.accept=\[timezone\]"):
        loaded(StockDataModule(saved(PRICES), join=[join]))
    mended = table_of(PRICES, join=[join | {"timezone": "Asia/Tokyo"}])
    assert not mended.doubts
    np.testing.assert_array_equal(mended.column("x"), right)


def test_months_that_the_main_files_order_would_put_in_january():
    prices = PRICES.assign(date=PRICES.date.dt.strftime("%d/%m/%Y"))

    def doubts(text, **keys):
        return table_of(prices, date_format="%d/%m/%Y", join=[{"path": saved(text, "x.csv"), **keys}]).doubts

    american = "date,x\n01/01/2001,1\n02/01/2001,2\n03/01/2001,3\n"
    assert "%m/%d/%Y" in next(doubt.fix for doubt in doubts(american) if doubt.name == "date_order")
    assert "date_order" not in str(doubts(american, date_format="%m/%d/%Y"))
    european = "date,x\n01/01/2001,1\n01/02/2001,2\n01/03/2001,3\n"
    assert [doubt.fix for doubt in doubts(european) if doubt.name == "date_order"] == [""]
