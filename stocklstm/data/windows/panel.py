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
    return method != "none" or max(table.largest[name] for name in features) <= _FP16_MAX


def load_panel(table: Table, scaler: Scaler, dtype: torch.dtype) -> torch.Tensor:
    if dtype == torch.float16 and not fits_fp16(table, scaler.method, scaler.features):
        dtype = torch.float32
    path = table.folder / f"panel-{short_hash([asdict(scaler), str(dtype)])}.bin"
    size = table.rows * len(scaler.features) * dtype.itemsize
    if (mapped := _mapped(path, size)) is None:
        with build_lock(table.folder / "panel"):
            if (mapped := _mapped(path, size)) is None:
                _evict_panels(table.folder)
                _write_panel(table, scaler, dtype, path)
                mapped = _mapped(path, size)
    assert mapped is not None
    if hasattr(mmap, "MADV_WILLNEED") and size < psutil.virtual_memory().available:
        mapped.madvise(mmap.MADV_WILLNEED)  # one sequential read beats a page fault for each window
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given buffer is not writable")
        return torch.frombuffer(mapped, dtype=dtype).view(table.rows, -1)


def _mapped(path: Path, size: int) -> mmap.mmap | None:
    """None if the file is missing or incomplete. Open it before checking, since another run may evict it any time."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        if os.fstat(file.fileno()).st_size == size:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return None


def _evict_panels(folder: Path) -> None:
    """Each split has its own scaler and so its own panel. Keep the disk that they take bounded."""
    newest_first = sorted(folder.glob("panel-*.bin"), key=lambda panel: -panel.stat().st_mtime)
    for stale in [*newest_first[PANELS_KEPT - 1 :], *folder.glob(".panel-*.partial")]:
        with suppress(OSError):  # Windows refuses while another run maps it
            stale.unlink()


def _write_panel(table: Table, scaler: Scaler, dtype: torch.dtype, path: Path) -> None:
    if scaler.method == "rank":
        chunks = _ranked(table, scaler)
    else:
        chunks = prefetch(scaler.apply(values).T.copy() for _, values in table.matrices(scaler.features))
    with atomic_file(path) as file, console.progress("Scaling", table.rows, " rows") as bar:
        for chunk in chunks:
            file.write(torch.from_numpy(chunk.ravel()).to(dtype).view(torch.uint8).numpy().data)
            bar.update(len(chunk))


def _ranked(table: Table, scaler: Scaler) -> Iterator[np.ndarray]:
    """Regroup the rows by date, rank them, and regroup them by stock, all through the disk."""
    features, over_time = scaler.features, np.isin(scaler.features, scaler.market_wide)
    scratch = table.folder / "ranks.partial"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    row_type = np.dtype([("day", "i4"), ("stock", "i4"), ("row", "i8"), ("values", "f4", (len(features),))])
    by_day = ExternalSort(scratch / "days", "day", lambda: np.arange(len(table.calendar)))
    by_stock = ExternalSort(scratch / "stocks", "stock", lambda: np.arange(len(table.ids)))
    try:
        for rows, values in table.matrices(features):
            records = np.empty(values.shape[1], row_type)
            records["row"], records["day"] = np.arange(rows.start, rows.stop), table.index["day"][rows]
            records["stock"], records["values"] = table.stock_of(records["row"]), values.T
            by_day.add(records)
        with console.progress("Ranking", table.rows, " rows") as bar:
            for records in by_day.chunks():
                for day in groups(records, "day"):
                    ranks = ranks_within_date(day["values"], table.index["eligible"][day["row"]])
                    day["values"] = np.where(over_time, scaler.apply(day["values"].T.copy()).T, ranks)
                by_stock.add(records)
                bar.update(len(records))
        for records in by_stock.chunks():
            yield records["values"]
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
