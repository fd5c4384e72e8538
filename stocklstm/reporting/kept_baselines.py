"""Fit the baselines, and keep their forecasts beside the table.

They depend on the data and the split, not on a model.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from stocklstm.common import console
from stocklstm.common.storage import atomic_file, short_hash
from stocklstm.data.cache import build_lock
from stocklstm.data.windows.panel import panel_array
from stocklstm.data.windows.samples import Samples
from stocklstm.data.windows.splits import TRAIN, VAL
from stocklstm.evaluation.baseline_inputs import BaselineInputs, TrainingData
from stocklstm.evaluation.baselines import Columns, baseline_forecasts
from stocklstm.evaluation.tasks import task_of

FILES_KEPT = 64  # enough for the folds of a long walk-forward
_SAMPLES_KEY = b"stocklstm.baseline_samples"
_CODE = (
    "baselines.py",
    "baseline_inputs.py",
    "baseline_models.py",
    "trees/boosting.py",
    "trees/loops.py",
)  # in evaluation/

Forecasts = tuple[Columns, dict[str, int]]  # and by name, how many samples each baseline learnt from


def baselines_for(test: Samples, sets_of_rows: list[np.ndarray], training: Samples | None) -> list[Forecasts]:
    """Return the baselines' forecasts for the windows of `test` that end on each of these sorted sets of rows.

    They learn from `training`, if there is any, and are fitted only if no run, seed or report needed the same.
    """
    learnt_from = training and [_as_read(training), training.dates, training.options.train_on]
    hashes = [hashlib.sha256(np.ascontiguousarray(rows, np.int64).data).hexdigest() for rows in sets_of_rows]
    keys = [short_hash([_as_read(test), rows, learnt_from, hash_of_baselines()]) for rows in hashes]
    paths = [test.table.folder / f"baselines-{key}.parquet" for key in keys]

    def kept() -> list[Forecasts]:
        return [forecasts for forecasts in map(_read, paths) if forecasts]

    found = kept()
    if len(found) == len(paths):
        return found
    with build_lock(paths[0]):
        found = kept()  # another process may have fitted them meanwhile
        if len(found) < len(paths):
            all_rows = np.sort(np.concatenate(sets_of_rows), kind="stable")
            columns, samples = _fit(test, all_rows, training)
            places = [np.searchsorted(all_rows, rows) for rows in sets_of_rows]
            found = [({name: column[each] for name, column in columns.items()}, samples) for each in places]
            for path, forecasts in zip(paths, found, strict=True):
                _write(path, *forecasts)
    return found


def _fit(test: Samples, end_rows: np.ndarray, training: Samples | None) -> Forecasts:
    # Imported here, since a report whose baselines are kept loads no torch.
    import torch

    from stocklstm.hardware.memory import release_freed_memory

    console.say("Fitting the baselines.")
    release_freed_memory()
    baselines = task_of(test.table).baselines
    forecasts = baseline_forecasts(baselines, baseline_inputs(test, end_rows, training), torch.get_num_threads())
    release_freed_memory()
    return forecasts


def baseline_inputs(test: Samples, end_rows: np.ndarray, training: Samples | None) -> BaselineInputs:
    """Return what the baselines read as plain arrays. Their windows are scaled as the model's are."""
    if training is None:
        return BaselineInputs(test.table, end_rows, test.options.look_back)
    learnt_from = TrainingData(
        table=training.table,
        panel=_panel(training),
        labels=training.labels,
        train_rows=np.flatnonzero(training.status == TRAIN),
        val_rows=np.flatnonzero(training.status == VAL),
        label_lag=training.options.label_lag,
    )
    panel = learnt_from.panel if test is training else _panel(test)
    return BaselineInputs(test.table, end_rows, test.options.look_back, panel, learnt_from)


def _panel(samples: Samples) -> np.ndarray:
    """Return a view of the model's mapped file of scaled features."""
    return panel_array(samples.table, samples.fitted.scaler)


def _as_read(samples: Samples) -> list[object]:
    """Return the part of the cache key that identifies these windows and labels."""
    options = samples.options
    windows = [options.look_back, options.label_lag, options.max_gap, options.target]
    return [samples.table.fingerprint, asdict(samples.fitted.scaler), *windows]


@cache
def hash_of_baselines() -> str:
    """Return a hash of the baselines' code, so that forecasts that other code made are not used."""
    folder = Path(__file__).parents[1] / "evaluation"
    return short_hash([(folder / name).read_text(encoding="utf-8") for name in _CODE])


def _read(path: Path) -> Forecasts | None:
    """Return the kept forecasts, or None if they are missing or damaged."""
    try:
        table = pq.read_table(path, page_checksum_verification=True)
        samples = json.loads(table.schema.metadata[_SAMPLES_KEY])
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException):
        return None
    return {name: table[name].to_numpy() for name in table.column_names}, samples


def _write(path: Path, columns: Columns, samples: dict[str, int]) -> None:
    oldest_first = sorted(path.parent.glob("baselines-*.parquet"), key=lambda file: file.stat().st_mtime)
    for stale in oldest_first[: -FILES_KEPT + 1]:
        with suppress(OSError):
            stale.unlink()
    table = pa.table(columns).replace_schema_metadata({_SAMPLES_KEY: json.dumps(samples)})
    with atomic_file(path) as file:
        pq.write_table(table, file, use_dictionary=False, write_page_checksum=True)
