"""What a user's file is called, and how its text is encoded."""

import logging
import re
from pathlib import Path, PureWindowsPath

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")
_TYPED_SUFFIXES = (".parquet", ".pq", ".feather", ".ftr", ".arrow", ".dta", ".sas7bdat")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = (*_TEXT_SUFFIXES, *_PACKED_SUFFIXES, *_TYPED_SUFFIXES, *_WORKBOOK_SUFFIXES)
BACKSLASH_ADVICE = "In double quotes a backslash begins an escape: put a path in single quotes, or write it with /."
SAMPLE_NAME = "synthetic_sample"


def detect_encoding(sample: bytes) -> str:
    """Return the encoding that a byte order mark names, or else UTF-8 if the bytes are valid in it, or Windows-1252."""
    if sample.isascii():  # as most files are, which saves them the tenth of a second that the import takes
        return "utf-8"
    from bs4 import UnicodeDammit

    logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # it warns of bad bytes even in cells that go unused
    found = UnicodeDammit(sample, user_encodings=["utf-8", "windows-1252"])
    if marked := found.detector.sniffed_encoding:
        return marked.removesuffix("le").removesuffix("be")  # so that the codec consumes the mark
    # Where neither fits, it goes on to guess, with whichever detector is installed. A wrong guess would garble ids
    # in silence, while in Windows-1252 those bytes stay undecodable and are refused.
    is_utf8 = found.original_encoding == "utf-8" and not found.contains_replacement_characters
    return "utf-8" if is_utf8 else "windows-1252"


def is_of_another_system(path: str) -> bool:
    """Return whether a path begins with a Windows drive on a system that has none, as a stored run's may."""
    return PureWindowsPath(path).is_absolute() and not Path(path).is_absolute()


def table_stem(name: str) -> str:
    """Return a file's name without its endings: `BRK.B.csv.gz` gives `BRK.B`."""
    while name.lower().endswith(TABLE_SUFFIXES):
        name = name.rpartition(".")[0]
    return name


def data_name(path: str | None) -> str:
    """Return a short name for the data that is safe in a file name."""
    if not path:
        return SAMPLE_NAME
    stem = table_stem(Path(path).expanduser().resolve().name)
    safe_stem = re.sub(r"[^\w.-]+", "_", stem).strip("_.")
    return safe_stem[:60] or "data"
