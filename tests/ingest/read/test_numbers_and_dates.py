"""Numbers and dates in the ways that people write them."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import rows_of, table_of
from hypothesis import given
from hypothesis import strategies as st

from stocklstm import UserError
from stocklstm.ingest.read.dates import AmbiguousDate, parse_dates
from stocklstm.ingest.read.numbers import parse_numbers


@given(
    st.integers(-(10**12), 10**12),
    st.sampled_from([",.", ".,", " ,", "'.", "\u00a0,"]),
    st.sampled_from(["{}", " {} ", "${}"]),
)
def test_numbers_in_any_style(cents, marks, frame):
    cell = frame.format(f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks)))
    assert parse_numbers(pa.array([cell]), marks[1]).values[0] == cents / 100


def test_accounting_styles_and_near_misses():
    parsed = parse_numbers(pa.array(["1.5%", "(2.5)", "\u22123", "n/a", "1,23", "1.2.3", "0x10"]), ".")
    np.testing.assert_array_equal(parsed.values[:4], [0.015, -2.5, -3, np.nan])
    assert parsed.text.tolist() == [False] * 4 + [True] * 3


def test_options_settle_what_is_ambiguous():
    content = "firm;when;px\n1;01/02/2019;1,000\n1;02/02/2019;1,500\n"
    names = {"id_column": "firm", "date_column": "when", "columns": {"close": "px"}, "extra_features": ["px"]}
    rows = rows_of(content, date_format="%d/%m/%Y", decimal=",", **names)
    assert (str(rows.date[0]), rows.px.tolist()) == ("2019-02-01", [1, 1.5])
    rows = rows_of(content, date_format="%m/%d/%Y", decimal=".", **names)
    assert (str(rows.date[0]), rows.px.tolist()) == ("2019-01-02", [1000, 1500])
    assert str(rows_of("id,date,ret\n1,43467,0.1\n", date_format="excel").date[0]) == "2019-01-02"


def test_timestamps_keep_their_calendar_day():
    rows = rows_of("id,date,ret\n1,2004-11-24 23:00:00-05:00,0.1\n1,2005-06-01 16:00:00-04:00,0.1\n")
    assert rows.date.astype(str).tolist() == ["2004-11-24", "2005-06-01"]


@given(st.dates(datetime.date(1700, 1, 1), datetime.date(2199, 12, 31)))
def test_an_iso_date_means_the_same_alone_and_among_other_spellings(day):
    alone = parse_dates([str(day)], None, ["line 2"])
    among_others = parse_dates([str(day), "2 Jan 2020"], None, ["line 2", "line 3"])
    assert alone[0] == among_others[0] == np.datetime64(day)


@pytest.mark.parametrize("pattern", ["%Y-%m-%d%z", "%a %b %d %H:%M:%S %z %Y"])
def test_an_offset_in_a_given_format_may_change_with_the_season(pattern):
    days = pd.to_datetime(["2020-01-02", "2020-07-01"]).tz_localize("America/New_York").strftime(pattern)
    table = table_of(pd.DataFrame({"date": days, "close": [1, 2]}), date_format=pattern)
    assert table.dates == ["2020-01-02", "2020-07-01"]


def test_an_ambiguous_date_is_told_from_what_is_no_date_by_its_type():
    with pytest.raises(AmbiguousDate):
        parse_dates(["01/02/2019"], None, ["line 2"])
    with pytest.raises(UserError) as refusal:
        parse_dates(["more than one way"], None, ["line 2"])
    assert not isinstance(refusal.value, AmbiguousDate)
