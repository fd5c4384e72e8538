"""A file that cannot be read for certain is refused, with the place and the fix."""

import gzip

import pytest
from helpers import rows_of, table_of
from hypothesis import given
from hypothesis import strategies as st

from stocklstm import UserError
from stocklstm.ingest.read import chunks

GOOD = "id,date,ret\n1,2020-01-02,0.1\n"
LONG = gzip.compress((GOOD + "".join(f"{i},2020-01-03,0.{i}\n" for i in range(20000))).encode())
REFUSALS = {
    "": "the file is empty",
    "id,date,ret\n": "a header and no rows",
    GOOD + "\n1,2020-01-03\n": "line 4, column 'ret': the row has 2 cells and the header has 3",
    GOOD + "1,2020-01-03,1,5\n": "line 3, column 'ret': the row has 4 cells",
    GOOD + "1,2020-01-03,abc\n": "line 3, column 'ret': 'abc' is not a number",
    GOOD + '1,2020-01-03,"0,5"\n1,2020-01-06,0.25\n': "line 3, column 'ret'.*data.decimal",
    GOOD + "1,2020-02-30,0.1\n": "line 3, column 'date': '2020-02-30' is not a date",
    GOOD + ",2020-01-03,0.1\n": "line 3, column 'id': the id is blank",
    GOOD + '1,"2020-01-03,0.1\n1,2020-01-06,0.1\n': "line 3.*Close the quote",
    'id,date,ret,name\n1,2020-01-02,0.1,"a\n1,2020-01-03,0.1,b\n': "line 2.*Close the quote",
    "id,date,ret\n1,2020-01-02,0.1,\n1,2020-01-03,0,1\n": "line 3, column 'ret': the row has 4 cells",
    GOOD + "1,2020-01-03,0\0\n": "line 3: binary data",
    GOOD + "1" * 2_000_000: "line 3: the line is longer than the limit",
    "id,date,ret" + ",c" * 3000 + "\n": "the limit is 2,000",
    "id,date,ret\n1,01/02/2019,0.1\n": r"line 2.*more than one way.*%m/%d/%Y or %d/%m/%Y",
    "id,date,ret\n1,13/02/2019,0.1\n1,02/14/2019,0.1\n": "line 3.*another order than '13/02/2019'",
    "id;date;close\n1;2020-01-02;1,234\n": "line 2, column 'close'.*data.decimal",
    LONG[:-4000]: "the file is cut short",
    b"PK\x03\x04 half an archive": "zip archive is cut short",
    b"PAR1 half a file": "Parquet file is cut short",
}


@pytest.mark.parametrize("content", REFUSALS, ids=range(len(REFUSALS)))
def test_refusals(content):
    with pytest.raises(UserError, match=f"data.csv.*{REFUSALS[content]}"):
        table_of(content)


@pytest.mark.parametrize(
    ("second_row", "options", "message"),
    [
        ("A,today,2", {"date_format": "%Y-%m-%d"}, "line 3, column 'date'"),
        ("A,2020-01-03,2", {"date_format": "mixed"}, "no % code"),
        ("A,2020-01-03,2", {"encoding": "utf-16"}, "data.encoding"),
        ("A,2020-01-03,2\n" * 60 + "A\0,2020-01-06,2", {}, "line 63, column 'id'"),
        ("A,2020-01-03,2\n" * 60 + 'A,"' + "A,2020-01-06,2\n" * 200_000, {}, "line 63: "),
    ],
    ids=range(5),
)
def test_nothing_is_guessed_and_the_line_is_named(second_row, options, message):
    with pytest.raises(UserError, match=message):
        table_of(f"id,date,close\nA,2020-01-02,1\n{second_row}\n", **options)


def test_a_cell_may_span_lines():
    content = 'id,name,date,ret\n1,"two\nlines",2020-01-02,0.1\n1,x,2020-01-03,{}\n'
    assert rows_of(content.format(0.2)).ret.tolist() == [0.1, 0.2]
    with pytest.raises(UserError, match="line 4, column 'ret'"):
        table_of(content.format("0.2x"))


@given(st.lists(st.sampled_from(["{}\n", "{},\n", "\n{}\n", "  \n{},,\n"]), min_size=2, max_size=60), st.data())
def test_irregular_rows_keep_their_order_and_their_line(monkeypatch, shapes, data):
    monkeypatch.setattr(chunks, "BLOCK_LENGTH", 32)
    lines = ["id,x,cumret_5d_y\n", *(shape.format(f"7,{i},{i % 2}") for i, shape in enumerate(shapes))]
    assert rows_of("".join(lines)).x.tolist() == list(range(len(shapes)))
    bad = data.draw(st.integers(0, len(shapes) - 1))
    lines[bad + 1] = lines[bad + 1].replace("7,", "7,x", 1)
    line_number = "".join(lines[: bad + 2]).count("\n")
    with pytest.raises(UserError, match=f"line {line_number}, column 'x'"):
        table_of("".join(lines), features=["x"])
