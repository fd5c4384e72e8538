"""Text is read in its own encoding, or refused where it would change."""

import pandas as pd
import pytest
from helpers import saved, table_of

from stocklstm import UserError
from stocklstm.data.read import sources
from stocklstm.user_files import detect_encoding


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
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_a_few_words_are_enough(text, encoding):
    content = text.encode(encoding)
    assert content.decode(detect_encoding(content)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line_ending", ["\n", "\r"])
def test_the_sample_cuts_no_character_in_two(monkeypatch, encoding, line_ending):
    monkeypatch.setattr(sources, "_SAMPLE_BYTES", 64)
    for padding in range(16):  # moves the characters across the end of the first sample
        text = f"id,close{' ' * padding}{line_ending}" + f"株📈株📈,10.5{line_ending}" * 10
        path = saved(text.encode(encoding))
        (source,) = sources.find_sources(str(path)).sources
        assert path.read_bytes().decode(source.encoding()) == text


def test_a_byte_of_no_known_encoding_in_an_id_is_refused():
    with pytest.raises(UserError, match=r"line 2, column 'id'.*--data\.encoding"):
        table_of("id,date,close\nFrança,2020-01-02,1\n".encode("mac_roman"))
