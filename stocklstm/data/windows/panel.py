"""The panel: each row's scaled features once, as [rows, features], mapped from a file beside the table.

The panel in float32 needs no torch, so that a report can write it while torch loads.
"""

from __future__ import annotations

import mmap
import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import psutil

from stocklstm.common import console
from stocklstm.common.storage import atomic_file, short_hash
from stocklstm.common.threads import prefetch
from stocklstm.data.cache import build_lock
from stocklstm.data.windows.scaling import Scaler, ranks_within_date
from stocklstm.ingest.external_sort import ExternalSort, groups
from stocklstm.ingest.table import Table

if TYPE_CHECKING:
    import torch

PANELS_KEPT = 3
_FP16_MAX = float(np.finfo(np.float16).max)
_ITEM_BYTES = {"float64": 8, "float32": 4, "float16": 2, "bfloat16": 2}


def fits_fp16(table: Table, method: str, features: list[str]) -> bool:
    """Tell whether the scaled features fit in fp16. Every scaling clips, so only unscaled ones can be too large."""
    return method != "none" or max(table.largest[name] for name in features) <= _FP16_MAX


def load_panel(table: Table, scaler: Scaler, dtype: torch.dtype) -> torch.Tensor:
    """Map the panel, writing it on first use. Features that are too large for fp16 are kept in fp32."""
    import torch

    if dtype == torch.float16 and not fits_fp16(table, scaler.method, scaler.features):
        dtype = torch.float32
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given buffer is not writable")
        mapped = _map_panel(table, scaler, str(dtype).removeprefix("torch."))
        return torch.frombuffer(mapped, dtype=dtype).view(table.rows, -1)


def panel_array(table: Table, scaler: Scaler) -> np.ndarray:
    """Map the panel in float32, as an array whose `base` is the mapping."""
    return np.ndarray((table.rows, len(scaler.features)), np.float32, _map_panel(table, scaler, "float32"))


def _map_panel(table: Table, scaler: Scaler, dtype: str) -> mmap.mmap:
    path = table.folder / f"panel-{short_hash([asdict(scaler), dtype])}.bin"
    size = table.rows * len(scaler.features) * _ITEM_BYTES[dtype]
    mapped = _mapped(path, size)
    if mapped is None:
        mapped = _written_and_mapped(table, scaler, dtype, path, size)
    if hasattr(mmap, "MADV_WILLNEED") and size < psutil.virtual_memory().available:
        mapped.madvise(mmap.MADV_WILLNEED)  # one sequential read beats a page fault for each window
    return mapped


def _written_and_mapped(table: Table, scaler: Scaler, dtype: str, path: Path, size: int) -> mmap.mmap:
    with build_lock(table.folder / "panel"):
        mapped = _mapped(path, size)  # the process that held the lock may have written it
        if mapped is None:
            _evict_panels(table.folder)
            _write_panel(table, scaler, dtype, path)
            mapped = _mapped(path, size)
    assert mapped is not None
    return mapped


def _mapped(path: Path, size: int) -> mmap.mmap | None:
    """Map the file, or return None if it is missing or incomplete.

    It is opened before it is checked, since another run may evict it at any time.
    """
    with suppress(FileNotFoundError), path.open("rb") as file:
        if os.fstat(file.fileno()).st_size == size:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return None


def _evict_panels(folder: Path) -> None:
    """Remove the oldest panels, to leave room for one more. Each split has its own scaler and so its own panel."""
    newest_first = sorted(folder.glob("panel-*.bin"), key=lambda panel: -panel.stat().st_mtime)
    for stale in newest_first[PANELS_KEPT - 1 :]:
        with suppress(OSError):  # Windows refuses while another run maps it
            stale.unlink()


def _write_panel(table: Table, scaler: Scaler, dtype: str, path: Path) -> None:
    chunks = _ranked(table, scaler) if scaler.method == "rank" else prefetch(_scaled(table, scaler))
    with atomic_file(path) as file, console.progress("Scaling", table.rows, " rows") as bar:
        for chunk in chunks:
            file.write(_as_bytes(chunk, dtype))
            bar.update(len(chunk))


def _as_bytes(values: np.ndarray, dtype: str) -> memoryview:
    """Convert float32 values to `dtype`. torch does it, since NumPy has no bfloat16."""
    if dtype == "float32":
        return values.ravel().data
    import torch

    converted = torch.from_numpy(values.ravel()).to(getattr(torch, dtype))
    return converted.view(torch.uint8).numpy().data


def _scaled(table: Table, scaler: Scaler) -> Iterator[np.ndarray]:
    """Yield the scaled features in chunks of [rows, features]."""
    for _, values in table.matrices(scaler.features):
        yield scaler.apply(values).T.copy()


def _ranked(table: Table, scaler: Scaler) -> Iterator[np.ndarray]:
    """Yield the ranked features in chunks of [rows, features].

    The rows are regrouped by date, ranked, and regrouped by stock, all through the disk.
    """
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
    """Turn a chunk of [features, rows] into records, with the keys by which each row is sorted."""
    features, length = values.shape
    records = np.empty(length, [("day", "i4"), ("stock", "i4"), ("row", "i8"), ("values", "f4", (features,))])
    records["row"] = np.arange(rows.start, rows.stop)
    records["day"] = table.index["day"][rows]
    records["stock"] = table.stock_of(records["row"])
    records["values"] = values.T
    return records


def _rank_in_place(table: Table, scaler: Scaler, records: np.ndarray) -> None:
    """Rank the records of whole, sorted dates. A market-wide feature would be all ties, so it is scaled instead."""
    is_market_wide = np.isin(scaler.features, scaler.market_wide)
    for day in groups(records, "day"):
        ranks = ranks_within_date(day["values"], table.index["eligible"][day["row"]])
        scaled = scaler.apply(day["values"].T.copy()).T
        day["values"] = np.where(is_market_wide, scaled, ranks)
