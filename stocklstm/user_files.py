"""What a user's file is called, and how its text is encoded."""

import re
from pathlib import Path, PureWindowsPath

import charset_normalizer

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")
_TYPED_SUFFIXES = (".parquet", ".pq", ".feather", ".ftr", ".arrow", ".dta", ".sas7bdat")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = (*_TEXT_SUFFIXES, *_PACKED_SUFFIXES, *_TYPED_SUFFIXES, *_WORKBOOK_SUFFIXES)
BACKSLASH_ADVICE = "In double quotes a backslash begins an escape: put a path in single quotes, or write it with /."
SAMPLE_NAME = "synthetic_sample"
_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]


def detect_encoding(content: bytes) -> str:
    """The Unicode encoding that the bytes are valid in, or else Windows-1252.

    A table is mostly digits, which is too little text for charset_normalizer to rank encodings by. Offered all at once,
    it takes `D€` in UTF-8 for Windows-1252, and `D€` in Windows-1252 for UTF-16. So it is offered only those that the
    bytes can tell apart: UTF-16 and UTF-32 write a zero byte in every digit.
    """
    candidates = _UNICODE if b"\0" in content else ["utf_8"]
    # The threshold is high because digits and punctuation look like noise to charset_normalizer.
    match = charset_normalizer.from_bytes(content, cp_isolation=candidates, threshold=99).best()
    return match.encoding if match else "cp1252"


def is_of_another_system(path: str) -> bool:
    """Whether it begins with a Windows drive where there are none, as a run that was trained there holds it."""
    return PureWindowsPath(path).is_absolute() and not Path(path).is_absolute()


def table_stem(name: str) -> str:
    """`BRK.B.csv.gz` gives `BRK.B`."""
    while name.lower().endswith(TABLE_SUFFIXES):
        name = name.rpartition(".")[0]
    return name


def data_name(path: str | None) -> str:
    """A short name for the data that is safe in a file name."""
    if not path:
        return SAMPLE_NAME
    stem = table_stem(Path(path).expanduser().resolve().name)
    safe_stem = re.sub(r"[^\w.-]+", "_", stem).strip("_.")
    return safe_stem[:60] or "data"
