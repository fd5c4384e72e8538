"""What a user's file is called, and how its text is encoded."""

import re
from pathlib import Path

import charset_normalizer

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".pq", ".gz", ".bz2", ".xz", ".zip")
SAMPLE_NAME = "synthetic_sample"
# A table is mostly digits, which is too little text to tell other code pages apart.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


def detect_encoding(content: bytes) -> str:
    # A high threshold, since digits and punctuation look like noise to charset_normalizer.
    best = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=99).best()
    return best.encoding if best else "utf_8"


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
