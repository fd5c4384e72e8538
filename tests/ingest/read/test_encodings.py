"""Text is read in its own encoding, or refused where it would change."""

import pytest
from helpers import saved, table_of

from stocklstm import UserError
from stocklstm.common.user_files import detect_encoding
from stocklstm.config.options import ReadingOptions
from stocklstm.ingest.read import find_header
from stocklstm.ingest.read.sources import find_sources

ASCII_ROWS = "".join(f"a,2020-01-{day:02},0.01,,x\n" for day in range(1, 9))


@pytest.fixture
def short_sample(monkeypatch):
    """The encoding is judged by 64 bytes, so a few rows are a large file."""
    monkeypatch.setattr(find_header, "_ENCODING_SAMPLE_BYTES", 64)


def test_one_encoding_holds_for_the_whole_file(short_sample):
    early = "id,date,ret,sic,note\nSociété,2020-01-02,0.1,,x\n" + ASCII_ROWS
    late = "Société,2020-01-03,0.1,,x\n"
    assert table_of((early + late).encode("cp1252")).stock_rows == [8, 2]
    assert table_of((early + late).encode()[:-2] + b"\xe9\n").stock_rows == [8, 2]
    with pytest.raises(UserError, match=r"line 11, column 'id'.*data.encoding"):
        table_of(early.encode() + late.encode("cp1252"))


@pytest.mark.parametrize(
    ("late", "column"),
    [
        ("Société,2020-01-02,0.1,,x", "id"),
        ("b,2020-01-02,€0.1,,x", "ret"),
        ("b,2020-01-02,\u2013,,x", "ret"),
        ("b,2020-01-02,0.1,2\u00a0000,x", "sic"),  # a word in this column would count as a blank
        ("b,2020-01-02,0.1,2\u00a0000,x,", "sic"),
    ],
)
def test_windows_1252_that_first_shows_late_must_be_named(short_sample, late, column):
    text = f"id,date,ret,sic,note\n{ASCII_ROWS}{late}\n"
    expected = table_of(text).fingerprint
    with pytest.raises(UserError, match=rf"line 10, column '{column}'.*data\.encoding"):
        table_of(text.encode("cp1252"))
    assert table_of(text.encode("cp1252"), encoding="cp1252").fingerprint == expected


def test_a_late_accent_in_a_column_that_is_left_out_does_no_harm(short_sample):
    rows = "".join(f"1,2020-01-{day:02},{day},{day % 2},Firm\n" for day in range(1, 9))
    text = f"id,date,x,cumret_5d_y,name\n{rows}2,2020-01-02,1,1,Société 3\n"
    assert table_of(text.encode("cp1252")).left_out == {"name": "text"}


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["A", "D€", "ÅÄÖ"])
def test_utf16_without_a_mark_must_be_named(encoding, name):
    content = f"id,date,close\n{name},2020-01-02,1\n".encode(encoding)
    with pytest.raises(UserError, match=rf"line 1.*--data\.encoding.*{encoding}"):
        table_of(content)
    assert table_of(content, encoding=encoding).ids == [name]


@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbf", "França".encode("mac_roman"), "收盘価格亜亍".encode("gbk")])
def test_no_other_encoding_is_guessed_and_nothing_is_logged(caplog, content):
    assert detect_encoding(content) in ("utf-8", "windows-1252")
    assert not [record for record in caplog.records if record.name.startswith("bs4")]


@pytest.mark.parametrize("name", ["D€", "é", "株"])
@pytest.mark.parametrize("ending", ["", "\n"])
def test_valid_utf8_is_read_as_utf8(name, ending):
    assert table_of(f"id,date,close\n{name},2020-01-02,1\n{name},2020-01-03,2{ending}").ids == [name]


@pytest.mark.parametrize("encoding", ["mac_roman", "cp850", "cp1252"])
@pytest.mark.parametrize("padding", ["", " ", "  "])
def test_another_code_page_in_an_unused_column_does_no_harm(encoding, padding):
    text = f"id,date,close,name\nA,2020-01-02,1,França{padding}\nA,2020-01-03,2,x\n"
    assert table_of(text.encode(encoding)).rows == 2


@pytest.mark.parametrize("text", ["name: société", "name: D€", "id,close\nD€,1\n", "id,close\nÅÄÖ,1\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32", "cp1252"])
def test_a_few_words_are_enough(text, encoding):
    content = text.encode(encoding)
    assert content.decode(detect_encoding(content)) == text


@pytest.mark.parametrize(("mark", "encoding"), [("", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")])
@pytest.mark.parametrize("line_ending", ["\n", "\r"])
def test_the_sample_may_cut_a_character_in_two(short_sample, mark, encoding, line_ending):
    for padding in range(16):  # moves the characters across the end of the sample
        text = f"id,close{' ' * padding}{line_ending}" + f"株📈株📈,10.5{line_ending}" * 10
        path = saved((mark + text).encode(encoding))
        (source,) = find_sources(str(path)).sources
        header = find_header.read_header(source, ReadingOptions(), is_known=lambda name: name == "id")
        assert path.read_bytes().decode(header.encoding) == text


def test_a_byte_of_no_known_encoding_in_an_id_is_refused():
    with pytest.raises(UserError, match=r"line 2, column 'id'.*--data\.encoding"):
        table_of("id,date,close\nFrança,2020-01-02,1\n".encode("mac_roman"))
