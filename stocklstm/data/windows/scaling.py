"""Scale features using only what is known at the time: the training rows, or the row's own date."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass

import numpy as np

from stocklstm.common.storage import short_hash, write_json
from stocklstm.common.threads import prefetch
from stocklstm.data.cache import build_lock
from stocklstm.data.windows.plan import divide_up
from stocklstm.ingest.features import ALL_BUILT_IN, Feature
from stocklstm.ingest.table import Table

CLIP = 3.0
MAX_FIT_ROWS = 1_000_000
_STANDARD_CLIP = 1000.0  # only so that fp16 cannot overflow
_MAD_TO_SIGMA = 1.4826
_ROUNDING_NOISE = 1e-8  # all that is left of a feature against the market when the market is one stock
_FLOAT32_SCALES = (1e-30, 1e38)  # a scale outside these could become 0 or infinite in float32


@dataclass(frozen=True)
class Scaler:
    """Each feature's center and scale. They are plain lists, so that a checkpoint loads with `weights_only`."""

    method: str
    features: list[str]
    center: list[float]  # empty, like `scale`, if no feature is shifted or divided
    scale: list[float]
    # Under `rank`: the features that are the same for all stocks on a date, such as VIX. They get `robust` instead.
    market_wide: list[str]

    @property
    def limit(self) -> float:
        return _STANDARD_CLIP if self.method == "standard" else CLIP

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Scale float32 [features, rows] in place. Blanks become 0."""
        if self.center:
            with np.errstate(over="ignore"):
                values -= np.array(self.center, np.float32)[:, None]
                values /= np.array(self.scale, np.float32)[:, None]
            np.clip(values, -self.limit, self.limit, out=values)
        values[np.isnan(values)] = 0
        return values


def fit_scaler(table: Table, method: str, features: list[str], first_day: int, stop_day: int) -> Scaler:
    """Fit a scaler on the rows of those days. It is kept beside the table, so a later start reads no features."""
    if method == "none":
        return Scaler(method, features, center=[], scale=[], market_wide=[])
    path = table.folder / f"scaler-{short_hash([method, features, first_day, stop_day])}.json"
    with suppress(OSError, ValueError, TypeError):  # a file that is missing or damaged is made again
        return Scaler(**json.loads(path.read_bytes()))
    with build_lock(path):
        day = table.index["day"]
        is_training = (day >= first_day) & (day < stop_day) & table.index["eligible"]
        scaler = _fit(table, method, features, is_training)
        write_json(path, asdict(scaler))
    return scaler


def ranks_within_date(values: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """Turn one date's [rows, features] into mid-ranks among its eligible rows, with mean 0 and variance about 1."""
    ranks = np.zeros(values.shape, np.float32)
    for column, ordered in enumerate(np.sort(values[eligible].T)):
        known = _known(ordered)
        if len(known):
            order = np.argsort(values[:, column])  # sorted values are found several times sooner
            below = np.searchsorted(known, values[order, column])
            below_or_equal = np.searchsorted(known, values[order, column], side="right")
            # Uniform from -1 to 1, which has a variance of 1/3.
            ranks[order, column] = ((below + below_or_equal) / len(known) - 1) * 3**0.5
    ranks[np.isnan(values)] = 0
    return ranks


def _fit(table: Table, method: str, features: list[str], is_training: np.ndarray) -> Scaler:
    market_wide = _market_wide(table, features, is_training) if method == "rank" else []
    spreads = []
    if method == "standard":
        spreads = [_mean_and_deviation(values) for values in _training_values(table, features, is_training)]
    elif method == "robust" or market_wide:
        for name, values in zip(features, _training_values(table, features, is_training), strict=True):
            spreads.append(_median_and_mad(values, None if name in table.own_features else ALL_BUILT_IN.get(name)))
    center = [center for center, _ in spreads]
    scale = [scale for _, scale in spreads]
    return Scaler(method, features, center, scale, market_wide)


def _market_wide(table: Table, features: list[str], is_training: np.ndarray) -> list[str]:
    """Return the features that never differ between two stocks on one training date."""
    # For each feature that has not differed so far: a value that was seen on each day, or NaN.
    candidates = {name: np.full(len(table.calendar), np.nan, np.float32) for name in features}
    for rows, matrix in table.matrices(features):
        day = table.index["day"][rows]
        for name, values in zip(features, matrix, strict=True):
            if name not in candidates:
                continue
            is_used = is_training[rows] & ~np.isnan(values)
            if not _agrees_by_day(candidates[name], day[is_used], values[is_used]):
                del candidates[name]
        if not candidates:
            break
    return [name for name, seen in candidates.items() if not np.isnan(seen).all()]


def _agrees_by_day(seen: np.ndarray, days: np.ndarray, values: np.ndarray) -> bool:
    """Note in `seen` a value for each day that has none yet, and tell whether every value equals its day's."""
    seen[days] = np.where(np.isnan(seen[days]), values, seen[days])
    return bool((seen[days] == values).all())


def _training_values(table: Table, features: list[str], is_training: np.ndarray) -> np.ndarray:
    """Return the training rows as [features, rows]. Past MAX_FIT_ROWS it takes every n-th, which is enough."""
    stride = max(1, divide_up(int(is_training.sum()), MAX_FIT_ROWS))
    parts = []
    rows_before = 0
    for rows, values in prefetch(table.matrices(features)):
        training_rows = np.flatnonzero(is_training[rows])
        first_taken = -rows_before % stride  # the stride carries on from the chunk before
        parts.append(values.take(training_rows[first_taken::stride], axis=1))
        rows_before += len(training_rows)
    return np.concatenate(parts, axis=1)


def _mean_and_deviation(values: np.ndarray) -> tuple[float, float]:
    """Return a feature's center and scale for `standard`. A blank feature is left as it is."""
    known = _known(values).astype(np.float64)
    if not len(known):
        return 0.0, 1.0
    return float(known.mean()), float(known.std()) or 1.0


def _median_and_mad(values: np.ndarray, built_in: Feature | None) -> tuple[float, float]:
    """Return a feature's center and scale for `robust`. A blank feature is left as it is."""
    known = _known(values)
    if not len(known):
        return 0.0, 1.0
    center = _median(known)
    distance = np.abs(known.astype(np.float64) - center)
    if built_in and built_in.has_heavy_tails:
        return center, float(np.clip(np.quantile(distance, 0.99), _ROUNDING_NOISE, None))
    if built_in and _is_rounding_noise(distance):
        return center, 1.0
    # A dummy that is mostly 0 has no MAD, but still carries information. It gets its mean distance.
    scale = (_MAD_TO_SIGMA * _median(distance)) or distance.mean() or 1.0
    return center, float(np.clip(scale, *_FLOAT32_SCALES))


def _is_rounding_noise(distance: np.ndarray) -> bool:
    """Tell from about a thousand values whether a feature is only noise, which scaling would blow up."""
    some = distance[:: len(distance) // 1000 + 1]
    return bool(np.quantile(some, 0.99) < _ROUNDING_NOISE)


def _median(values: np.ndarray) -> float:
    """Return the median, sooner than np.median, which partitions at several places where one is enough."""
    middle = len(values) // 2
    parted = np.partition(values, middle)
    upper = float(parted[middle])
    if len(values) % 2:
        return upper
    lower = float(parted[:middle].max())
    return (lower + upper) / 2


def _known(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]
