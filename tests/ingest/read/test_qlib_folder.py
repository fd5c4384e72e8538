"""Qlib's own folder, with synthetic prices."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import table_of

from stocklstm import UserError
from stocklstm.ingest.read import qlib_folder

DAYS = pd.bdate_range("2020-01-01", periods=50).strftime("%F")
SPANS = {"SH600000": (0, 50), "SZ000001": (7, 50), "PRN": (3, 30), "SH000300": (0, 50)}
FOLDER = Path("cn_data")


@pytest.fixture
def rows():
    """Write the folder, and return the same stocks as Qlib's DataFrame has them."""
    random = np.random.default_rng(0)
    parts = []
    for name, (start, stop) in SPANS.items():
        close = np.exp(random.normal(0, 0.02, stop - start).cumsum()).astype("<f4")
        close[10:13] = np.nan
        fields = {"close": close, "open": close * 0.99, "volume": close * 1e4, "factor": close * 0 + 0.5, "vwap": close}
        stock = FOLDER / "features" / name.lower().replace("prn", "_qlib_prn")
        stock.mkdir(parents=True)
        for field, values in fields.items():
            np.r_[start, values].astype("<f4").tofile(stock / f"{field}.day.bin")
        parts.append(pd.DataFrame(fields).add_prefix("$").assign(instrument=name, datetime=DAYS[start:stop]))
    lines = [f"{name}\t{DAYS[start]}\t{DAYS[stop - 1]}" for name, (start, stop) in SPANS.items()]
    for name, text in {"calendars/day.txt": DAYS, "instruments/all.txt": lines}.items():
        (FOLDER / name).parent.mkdir()
        (FOLDER / name).write_text("\n".join(text))
    return pd.concat(parts[:-1])


def test_it_gives_the_table_of_the_same_rows_without_the_index(rows, monkeypatch):
    monkeypatch.setattr(qlib_folder, "PIECE_ROWS", 60)
    table = table_of(FOLDER)
    assert table.ids == ["PRN", "SH600000", "SZ000001"]
    assert table.fingerprint == table_of(rows.to_parquet(index=False)).fingerprint
    assert "SH000300" in str(table.warnings)


def test_a_changed_file_is_noticed(rows):
    before = table_of(FOLDER)
    file = FOLDER / "features/sh600000/close.day.bin"
    values = np.fromfile(file, "<f4")
    values[-1] *= 1.05
    values.tofile(file)
    after = table_of(FOLDER)
    assert after.fingerprint != before.fingerprint
    assert after.checksum != before.checksum


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("features/sh600000/close.day.bin", 0, "cut short or damaged"),
        ("features/sh600000/close.day.bin", 41, "cut short or damaged"),
        ("features/sh600000/open.day.bin", 44, "open.day.bin.*ends 40 days before"),
        ("features/sh600000/close.day.bin", None, "close.day.bin: no such file"),
        ("features/sh600000", None, "lists SH600000"),
        ("calendars/day.txt", None, "day.txt: no such file"),
        ("calendars/day.txt", 110, "runs past the 10 days"),
    ],
)
def test_a_short_or_missing_file_is_refused(rows, name, size, message):
    path = FOLDER / name
    if size is not None:
        path.write_bytes(path.read_bytes()[:size])
    else:
        shutil.move(path, "elsewhere")
    with pytest.raises(UserError, match=message):
        table_of(FOLDER)
