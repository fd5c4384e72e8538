"""The panel: each row's scaled features once, as [rows, features], mapped from a file beside the table."""

import mmap
import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np
import psutil
import torch

from stocklstm import console
from stocklstm.data.background import prefetch
from stocklstm.data.external_sort import ExternalSort, groups
from stocklstm.data.store.cache import build_lock
from stocklstm.data.table import Table
from stocklstm.data.windows.scaling import Scaler, ranks_within_date
from stocklstm.storage import atomic_file, short_hash

PANELS_KEPT = 3
_FP16_MAX = torch.finfo(torch.float16).max


def fits_fp16(table: Table, method: str, features: list[str]) -> bool:
    """Every method of scaling clips its results, so only unscaled features can be too large."""
    return method != "none" or max(table.largest[name] for name in features) <= _FP16_MAX


def load_panel(table: Table, scaler: Scaler, dtype: torch.dtype) -> torch.Tensor:
    """It is written on first use. Features that are too large for fp16 are kept in fp32."""
    if dtype == torch.float16 and not fits_fp16(table, scaler.method, scaler.features):
        dtype = torch.float32
    path = table.folder / f"panel-{short_hash([asdict(scaler), str(dtype)])}.bin"
    size = table.rows * len(scaler.features) * dtype.itemsize
    mapped = _mapped(path, size)
    if mapped is None:
        mapped = _written_and_mapped(table, scaler, dtype, path, size)
    if hasattr(mmap, "MADV_WILLNEED") and size < psutil.virtual_memory().available:
        mapped.madvise(mmap.MADV_WILLNEED)  # one sequential read beats a page fault for each window
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given buffer is not writable")
        return torch.frombuffer(mapped, dtype=dtype).view(table.rows, -1)


def _written_and_mapped(table: Table, scaler: Scaler, dtype: torch.dtype, path: Path, size: int) -> mmap.mmap:
    with build_lock(table.folder / "panel"):
        mapped = _mapped(path, size)  # the process that held the lock may have written it
        if mapped is None:
            _evict_panels(table.folder)
            _write_panel(table, scaler, dtype, path)
            mapped = _mapped(path, size)
    assert mapped is not None
    return mapped


def _mapped(path: Path, size: int) -> mmap.mmap | None:
    """None if the file is missing or incomplete. Open it before checking, since another run may evict it any time."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        if os.fstat(file.fileno()).st_size == size:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return None


def _evict_panels(folder: Path) -> None:
    """Each split has its own scaler and so its own panel. Remove the oldest, to leave room for one more."""
    newest_first = sorted(folder.glob("panel-*.bin"), key=lambda panel: -panel.stat().st_mtime)
    oldest = newest_first[PANELS_KEPT - 1 :]
    unfinished = folder.glob(".panel-*.partial")
    for stale in [*oldest, *unfinished]:
        with suppress(OSError):  # Windows refuses while another run maps it
            stale.unlink()


def _write_panel(table: Table, scaler: Scaler, dtype: torch.dtype, path: Path) -> None:
    chunks = _ranked(table, scaler) if scaler.method == "rank" else prefetch(_scaled(table, scaler))
    with atomic_file(path) as file, console.progress("Scaling", table.rows, " rows") as bar:
        for chunk in chunks:
            file.write(_as_bytes(chunk, dtype))
            bar.update(len(chunk))


def _as_bytes(values: np.ndarray, dtype: torch.dtype) -> memoryview:
    """Converted by torch, since NumPy has no bfloat16."""
    converted = torch.from_numpy(values.ravel()).to(dtype)
    return converted.view(torch.uint8).numpy().data


def _scaled(table: Table, scaler: Scaler) -> Iterator[np.ndarray]:
    """The panel in chunks of [rows, features]."""
    for _, values in table.matrices(scaler.features):
        yield scaler.apply(values).T.copy()


def _ranked(table: Table, scaler: Scaler) -> Iterator[np.ndarray]:
    """As `_scaled`, for ranks. The rows are regrouped by date, ranked, and regrouped by stock, all through the disk."""
    scratch = table.folder / "ranks.partial"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    by_day = ExternalSort(scratch / "days", "day", lambda: np.arange(len(table.calendar)))
    by_stock = ExternalSort(scratch / "stocks", "stock", lambda: np.arange(len(table.ids)))
    try:
        for rows, values in table.matrices(scaler.features):
            by_day.add(_as_records(table, rows, values))
        with console.progress("Ranking", table.rows, " rows") as bar:
            for records in by_day.chunks():
                _rank_in_place(table, scaler, records)
                by_stock.add(records)
                bar.update(len(records))
        for records in by_stock.chunks():
            yield records["values"]
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _as_records(table: Table, rows: slice, values: np.ndarray) -> np.ndarray:
    """A chunk of [features, rows], with the keys by which each row is sorted."""
    features, length = values.shape
    records = np.empty(length, [("day", "i4"), ("stock", "i4"), ("row", "i8"), ("values", "f4", (features,))])
    records["row"] = np.arange(rows.start, rows.stop)
    records["day"] = table.index["day"][rows]
    records["stock"] = table.stock_of(records["row"])
    records["values"] = values.T
    return records


def _rank_in_place(table: Table, scaler: Scaler, records: np.ndarray) -> None:
    """`records` are whole dates, in order. A market-wide feature would rank as all ties, so it is scaled instead."""
    is_market_wide = np.isin(scaler.features, scaler.market_wide)
    for day in groups(records, "day"):
        ranks = ranks_within_date(day["values"], table.index["eligible"][day["row"]])
        scaled = scaler.apply(day["values"].T.copy()).T
        day["values"] = np.where(is_market_wide, scaled, ranks)
