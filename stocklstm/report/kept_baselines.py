"""Keep the baselines' forecasts beside the table. They depend on the data and the split, and not on any model."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stocklstm.data.store.cache import build_lock
from stocklstm.data.windows.samples import Samples
from stocklstm.evaluation.baselines import BaselineForecasts
from stocklstm.storage import atomic_file, short_hash

FILES_KEPT = 64  # enough for the folds of a long walk-forward
_SAMPLES_KEY = b"stocklstm.baseline_samples"
_CODE = ("baselines.py", "baseline_inputs.py", "linear_models.py", "trees.py", "past_returns.py")


def baselines_for(test: Samples, end_rows: np.ndarray, training: Samples | None) -> BaselineForecasts:
    """For the windows that end on these rows. They are fitted only if no run, seed or report needed the same."""
    rows = hashlib.sha256(np.ascontiguousarray(end_rows, np.int64).data).hexdigest()
    learnt_from = training and [_as_read(training), training.dates]
    key = short_hash([_as_read(test), rows, learnt_from, hash_of_baselines()])
    path = test.table.folder / f"baselines-{key}.parquet"
    forecasts = _read(path)
    if forecasts:
        return forecasts
    with build_lock(path):
        forecasts = _read(path)  # another process may have fitted them meanwhile
        if forecasts is None:
            from stocklstm.report.baseline_windows import fit_baselines  # it loads torch

            forecasts = fit_baselines(test, end_rows, training)
            _write(path, forecasts)
    return forecasts


def _as_read(samples: Samples) -> list[object]:
    """All that decides which windows there are, and what they and their labels hold."""
    options = samples.options
    windows = [options.look_back, options.label_lag, options.max_gap, options.target]
    return [samples.table.fingerprint, asdict(samples.fitted.scaler), *windows]


@cache
def hash_of_baselines() -> str:
    folder = Path(__file__).parents[1] / "evaluation"
    return short_hash([(folder / name).read_text(encoding="utf-8") for name in _CODE])


def _read(path: Path) -> BaselineForecasts | None:
    """None if it is missing or damaged."""
    try:
        table = pq.read_table(path, page_checksum_verification=True)
        samples = json.loads(table.schema.metadata[_SAMPLES_KEY])
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException):
        return None
    return BaselineForecasts({name: table[name].to_numpy() for name in table.column_names}, samples)


def _write(path: Path, forecasts: BaselineForecasts) -> None:
    oldest_first = sorted(path.parent.glob("baselines-*.parquet"), key=lambda file: file.stat().st_mtime)
    for stale in oldest_first[: -FILES_KEPT + 1]:
        with suppress(OSError):
            stale.unlink()
    table = pa.table(forecasts.columns).replace_schema_metadata({_SAMPLES_KEY: json.dumps(forecasts.samples)})
    with atomic_file(path) as file:
        pq.write_table(table, file, use_dictionary=False, write_page_checksum=True)
