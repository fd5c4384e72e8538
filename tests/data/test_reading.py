"""A file as people really save it reads as the clean one does, or is refused with its place and its fix."""

import gzip
import lzma
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import rows_of, saved, table_of
from hypothesis import given
from hypothesis import strategies as st

from stocklstm import StockDataModule, UserError
from stocklstm.data import external_sort
from stocklstm.data.read import chunks
from stocklstm.data.read.numbers import parse_numbers
from stocklstm.data.synthetic.files import write_sample
from stocklstm.data.synthetic.market import Market


@pytest.fixture(scope="module", params=["features", "legacy", "ciz", "prices"])
def cells(request, tmp_path_factory):
    """A small synthetic file of each kind, as text."""
    path = tmp_path_factory.mktemp("kinds") / "clean.csv"
    write_sample(path, Market(stocks=6, days=45, seed=3), "ciz" if request.param == "prices" else request.param)
    frame = pd.read_csv(path, dtype=str, keep_default_na=False)
    yahoo = {"Ticker": "Symbol", "DlyCalDt": "Date", "DlyOpen": "Open", "DlyPrc": "Adj Close", "DlyVol": "Volume"}
    return frame[list(yahoo)].rename(columns=yahoo) if request.param == "prices" else frame


def csv(frame, **options):
    return frame.to_csv(index=False, **{"lineterminator": "\n"} | options)


def dates_as(pattern):
    def respell(frame):
        name = frame.columns[frame.columns.str.lower().isin(["date", "dlycaldt"])][0]
        return csv(frame.assign(**{name: pd.to_datetime(frame[name]).dt.strftime(pattern)}))

    return respell


def grouped(frame):
    whole = frame.replace(r"^(-?\d{1,3})(\d{3})(\d{3})(\.\d+)?$", r"\1,\2,\3\4", regex=True)
    return whole.replace(r"^(-?\d{1,3})(\d{3})(\.\d+)?$", r"\1,\2\3", regex=True)


def european(frame):
    return grouped(frame).map(lambda cell: cell.translate(str.maketrans(".,", ",.")))


SPELLINGS = {
    "tabs": lambda f: csv(f, sep="\t"),
    "pipes": lambda f: csv(f, sep="|"),
    "decimal commas": lambda f: csv(european(f), sep=";"),
    "quoted decimal commas": lambda f: csv(european(f)),
    "thousands": lambda f: csv(grouped(f)),
    "all quoted": lambda f: csv(f, quoting=1),
    "bom": lambda f: csv(f).encode("utf-8-sig"),
    "utf-16": lambda f: csv(f, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda f: csv(f).encode("utf-16-be"),
    "windows-1252": lambda f: (
        csv(f.assign(firm="Société")).encode("cp1252")
        if f.shape[1] != 43
        else csv(f.assign(TICKER="é")).encode("cp1252")
    ),
    "crlf": lambda f: csv(f, lineterminator="\r\n"),
    "cr": lambda f: csv(f, lineterminator="\r"),
    "no last newline": lambda f: csv(f).rstrip(),
    "title": lambda f: "Daily data, from WRDS\nDate:,2024-01-05\n\n" + csv(f),
    "empty rows": lambda f: csv(f).replace("\n", "\n\n", 5) + "," * (f.shape[1] - 1) + "\n  \n",
    "joined files": lambda f: csv(f[:50]) + csv(f[50:]),
    "trailing separator": lambda f: csv(f).replace("\n", ",\n"),
    "lower case": lambda f: csv(f).lower(),
    "upper case": lambda f: csv(f).upper(),
    "padded": lambda f: csv(f).replace(",", " , "),
    "blanks as NA": lambda f: csv(f.replace("", "NA")),
    "gzip": lambda f: gzip.compress(csv(f).encode()),
    "xz": lambda f: lzma.compress(csv(f).encode()),
    "padded and quoted": lambda f: csv(grouped(f), quoting=1).replace('","', '", "'),
    "some rows with a trailing separator": lambda f: csv(f[:50]) + csv(f[50:], header=False).replace("\n", ",\n"),
    "a trailing separator below the header": lambda f: csv(f[:0]) + csv(f, header=False).replace("\n", ",\n"),
    "joined files with marks": lambda f: (csv(f[:50], quoting=1) + "\ufeff" + csv(f[50:], quoting=1)).encode(
        "utf-8-sig"
    ),
    "shuffled": lambda f: csv(f.sample(frac=1, random_state=0)),
    "newest first": lambda f: csv(f[::-1]),
    **{pattern: dates_as(pattern) for pattern in ["%Y%m%d", "%d%b%Y", "%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%y"]},
    **{pattern: dates_as(pattern) for pattern in ["%B %d, %Y", "%d-%b-%y", "%Y-%m-%dT00:00:00Z", "%m/%d/%Y 4:00 PM"]},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_agree(cells, spelling):
    assert table_of(SPELLINGS[spelling](cells), "other.csv").fingerprint == table_of(csv(cells)).fingerprint


def test_containers_agree(cells):
    expected = table_of(csv(cells)).fingerprint
    Path("parts").mkdir()
    saved(csv(cells[:100]), "parts/a.csv")
    saved(gzip.compress(csv(cells[100:][cells.columns[::-1]], sep=";").encode()), "parts/b.csv.gz")
    with zipfile.ZipFile("data.zip", "w") as archive:
        archive.writestr("x/1.csv", csv(cells[:70]))
        archive.writestr("x/2.csv", csv(cells[70:]))
        archive.writestr("__MACOSX/x/._1.csv", b"\0\5")
    frame = pd.read_csv("data.csv")
    frame.to_parquet("data.parquet")
    for path in ("parts", "parts/*.csv*", "data.zip", "data.parquet"):
        assert table_of(Path(path)).fingerprint == expected, path
    assert StockDataModule(frame).load().table.fingerprint == expected
    assert StockDataModule(frame.set_index(frame.columns[0])).load().table.fingerprint == expected


def test_small_blocks_and_chunks_give_the_same_table(cells, monkeypatch):
    expected = table_of(csv(cells))
    monkeypatch.setattr(chunks, "BLOCK_LENGTH", 701)
    monkeypatch.setattr(external_sort, "RUN_BYTES", 3000)
    monkeypatch.setattr(external_sort, "CHUNK_BYTES", 2000)
    chunkd = table_of(csv(cells.sample(frac=1, random_state=1), lineterminator="\r\n").encode("utf-16"), "other.csv")
    assert len(list(chunkd.chunks(["id"]))) > 2
    assert chunkd.fingerprint == expected.fingerprint


def test_one_changed_value_changes_the_fingerprint(cells):
    changed = cells.copy()
    changed.loc[20, cells.columns[cells.columns.isin(["ret_1", "RET", "DlyRet", "Adj Close"])][0]] = "0.4321"
    assert table_of(csv(changed), "other.csv").fingerprint != table_of(csv(cells)).fingerprint


def test_a_folder_of_tickers_and_a_ticker_named_na():
    Path("prices").mkdir()
    saved("Date,Close\n2020-01-02,10\n2020-01-03,11\n", "prices/NA.csv")
    saved("Price,Close\nTicker,BRK.B\nDate,\n2020-01-02,20\n2020-01-03,10\n", "prices/BRK.B.csv")
    rows = rows_of(Path("prices"))
    assert rows.id.tolist() == ["BRK.B", "BRK.B", "NA", "NA"]
    assert rows.ret[1::2].tolist() == pytest.approx([-0.5, 0.1])


def test_timestamps_keep_their_calendar_day():
    rows = rows_of("id,date,ret\n1,2004-11-24 23:00:00-05:00,0.1\n1,2005-06-01 16:00:00-04:00,0.1\n")
    assert rows.date.astype(str).tolist() == ["2004-11-24", "2005-06-01"]


def test_a_cell_may_span_lines():
    content = 'id,name,date,ret\n1,"two\nlines",2020-01-02,0.1\n1,x,2020-01-03,{}\n'
    assert rows_of(content.format(0.2)).ret.tolist() == [0.1, 0.2]
    with pytest.raises(UserError, match="line 4, column 'ret'"):
        table_of(content.format("0.2x"))


def two_megabytes(late):
    days = pd.bdate_range("1990-01-01", periods=5000).astype(str)
    rows = [f"{name},{day},0.01,{'x' * 200}\n" for name in ("a", "b") for day in days]
    return "id,date,ret,note\n" + "".join(rows), f"{late},2020-01-02,0.1,x\n"


def test_one_encoding_holds_for_the_whole_file():
    plain, accented = two_megabytes("Société")
    assert table_of((plain + accented).encode("cp1252")).ids == ["a", "b", "Société"]
    utf8 = plain.replace("a,", "Société,").encode() + accented.encode()
    assert table_of(utf8.replace(b"0.1,x", b"0.1,\xe9")).stock_rows == [5000, 5001]
    with pytest.raises(UserError, match=r"line 10,003, column 'id'.*data.encoding"):
        table_of(utf8 + accented.encode("cp1252"))


def test_a_file_that_a_browser_has_unpacked_keeps_its_name():
    assert table_of("id,date,ret\n1,2020-01-02,0.1\n", "data.csv.gz").rows == 1


@given(st.lists(st.sampled_from(["{}\n", "{},\n", "\n{}\n", "  \n{},,\n"]), min_size=2, max_size=60), st.data())
def test_irregular_rows_keep_their_order_and_their_line(monkeypatch, shapes, data):
    monkeypatch.setattr(chunks, "BLOCK_LENGTH", 32)
    lines = ["id,x,cumret_5d_y\n", *(shape.format(f"7,{i},{i % 2}") for i, shape in enumerate(shapes))]
    assert rows_of("".join(lines)).x.tolist() == list(range(len(shapes)))
    bad = data.draw(st.integers(0, len(shapes) - 1))
    lines[bad + 1] = lines[bad + 1].replace("7,", "7,x", 1)
    with pytest.raises(UserError, match=f"line {''.join(lines[: bad + 2]).count(chr(10))}, column 'x'"):
        table_of("".join(lines), features=["x"])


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


def test_options_settle_what_is_ambiguous():
    content = "firm;when;px\n1;01/02/2019;1,000\n1;02/02/2019;1,500\n"
    names = {"id_column": "firm", "date_column": "when", "columns": {"close": "px"}, "extra_features": ["px"]}
    rows = rows_of(content, date_format="%d/%m/%Y", decimal=",", **names)
    assert (str(rows.date[0]), rows.px.tolist()) == ("2019-02-01", [1, 1.5])
    rows = rows_of(content, date_format="%m/%d/%Y", decimal=".", **names)
    assert (str(rows.date[0]), rows.px.tolist()) == ("2019-01-02", [1000, 1500])
    assert str(rows_of("id,date,ret\n1,43467,0.1\n", date_format="excel").date[0]) == "2019-01-02"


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


@given(st.lists(st.lists(st.integers(0, 9), max_size=30), max_size=8))
def test_external_sort_matches_a_stable_sort(tmp_path_factory, monkeypatch, batches):
    monkeypatch.setattr(external_sort, "RUN_BYTES", 100)
    monkeypatch.setattr(external_sort, "CHUNK_BYTES", 150)
    sorter = external_sort.ExternalSort(tmp_path_factory.mktemp("sort") / "runs", "key", lambda: np.arange(10)[::-1])
    records = []
    for keys in batches:
        batch = [(key, len(records) + i) for i, key in enumerate(keys)]
        sorter.add(np.array(batch, [("key", "i4"), ("order", "i4")]))
        records += batch
    chunks = [chunk.tolist() for chunk in sorter.chunks()]
    assert [record for chunk in chunks for record in chunk] == sorted(records, key=lambda record: -record[0])
    assert sum(len({key for key, _ in chunk}) for chunk in chunks) == len({key for key, _ in records})


@pytest.mark.parametrize("name", ["D€", "é", "株"])
@pytest.mark.parametrize("ending", ["", "\n"])
def test_valid_utf8_is_read_as_utf8(name, ending):
    assert table_of(f"id,date,close\n{name},2020-01-02,1\n{name},2020-01-03,2{ending}").ids == [name]


@pytest.mark.parametrize("encoding", ["mac_roman", "cp850", "cp1252"])
@pytest.mark.parametrize("padding", ["", " ", "  "])
def test_another_code_page_in_an_unused_column_does_no_harm(encoding, padding):
    text = f"id,date,close,name\nA,2020-01-02,1,França{padding}\nA,2020-01-03,2,x\n"
    assert table_of(text.encode(encoding)).rows == 2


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


@pytest.mark.parametrize("pattern", ["%Y-%m-%d%z", "%a %b %d %H:%M:%S %z %Y"])
def test_an_offset_in_a_given_format_may_change_with_the_season(pattern):
    days = pd.to_datetime(["2020-01-02", "2020-07-01"]).tz_localize("America/New_York").strftime(pattern)
    table = table_of(pd.DataFrame({"date": days, "close": [1, 2]}), date_format=pattern)
    assert table.dates == ["2020-01-02", "2020-07-01"]
