"""What a user's file is called, and how its text is encoded."""

import re
from pathlib import Path

import charset_normalizer

TABLE_SUFFIXES: tuple[str, ...] = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".gz", ".bz2", ".xz", ".zip")
TABLE_SUFFIXES += (".feather", ".ftr", ".arrow", ".dta", ".sas7bdat", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SAMPLE_NAME = "synthetic_sample"
_WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]  # in which digits come with zero bytes


def detect_encoding(content: bytes) -> str:
    """Unicode, or else Windows-1252. A table is mostly digits, which is too little text to tell code pages apart."""
    candidates = ["utf_8", *(_WIDE_ENCODINGS if b"\0" in content else [])]
    # A high threshold, since digits and punctuation look like noise to charset_normalizer.
    best = charset_normalizer.from_bytes(content, cp_isolation=candidates, threshold=99).best()
    return best.encoding if best else "cp1252"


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
    return re.sub(r"[^\w.-]+", "_", stem).strip("_.")[:60] or "data"
