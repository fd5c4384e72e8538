"""Scale features using only what is known at the time: the training rows, or the row's own date."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field

import numpy as np

from stocklstm.data.background import prefetch
from stocklstm.data.store.cache import build_lock
from stocklstm.data.table import Table
from stocklstm.storage import short_hash, write_json

CLIP = 3.0
_STANDARD_CLIP = 1000.0  # only so that fp16 cannot overflow
MAX_FIT_ROWS = 1_000_000
_MAD_TO_SIGMA = 1.4826
_ROUNDING_NOISE = 1e-8  # all that is left of a feature against the market when the market is one stock


@dataclass(frozen=True)
class Scaler:
    """Plain lists, so that a checkpoint that holds one loads with weights_only."""

    method: str
    features: list[str]
    center: list[float]
    scale: list[float]
    # Under `rank`: the features that are the same for all stocks on a date, such as VIX. They get `robust`.
    market_wide: list[str] = field(default_factory=list)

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
    """Fit on the rows of those days. The result is kept beside the table, so a later start reads no features."""
    if method == "none":
        return Scaler(method, features, [], [])
    path = table.folder / f"scaler-{short_hash([method, features, first_day, stop_day])}.json"
    with suppress(OSError, ValueError, TypeError):
        return Scaler(**json.loads(path.read_bytes()))
    with build_lock(path):
        day = table.index["day"]
        chosen = (day >= first_day) & (day < stop_day) & table.index["eligible"]
        market_wide = _market_wide(table, features, chosen) if method == "rank" else []
        fits = []
        if method == "robust" or market_wide:
            values = zip(features, _training_values(table, features, chosen), strict=True)
            fits = [_center_and_scale(each, name not in table.own_features) for name, each in values]
        elif method == "standard":
            known = (each[~np.isnan(each)].astype(np.float64) for each in _training_values(table, features, chosen))
            fits = [(float(each.mean()), float(each.std()) or 1.0) if len(each) else (0.0, 1.0) for each in known]
        scaler = Scaler(method, features, [center for center, _ in fits], [scale for _, scale in fits], market_wide)
        write_json(path, asdict(scaler))
    return scaler


def ranks_within_date(values: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """One date's [rows, features] as mid-ranks among its eligible rows, with mean 0 and variance about 1."""
    ranks = np.zeros(values.shape, np.float32)
    for column, ordered in enumerate(np.sort(values[eligible].T)):
        known = ordered[~np.isnan(ordered)]
        if len(known):
            places = np.searchsorted(known, values[:, column]) + np.searchsorted(known, values[:, column], side="right")
            ranks[:, column] = (places / len(known) - 1) * 3**0.5
    ranks[np.isnan(values)] = 0
    return ranks


def _market_wide(table: Table, features: list[str], chosen: np.ndarray) -> list[str]:
    """The features that never differ between two stocks on one training date."""
    by_date = {name: np.full(len(table.calendar), np.nan, np.float32) for name in features}
    for rows, values in table.matrices(features):
        day = table.index["day"][rows]
        for name, column in zip(features, values, strict=True):
            if name in by_date:
                known = chosen[rows] & ~np.isnan(column)
                seen, days, column = by_date[name], day[known], column[known]
                seen[days] = np.where(np.isnan(seen[days]), column, seen[days])
                if (seen[days] != column).any():
                    del by_date[name]
        if not by_date:
            break
    return [name for name, seen in by_date.items() if not np.isnan(seen).all()]


def _training_values(table: Table, features: list[str], chosen: np.ndarray) -> np.ndarray:
    """[features, rows]. Past MAX_FIT_ROWS, every n-th training row: a median needs no more."""
    stride = max(1, -(-int(chosen.sum()) // MAX_FIT_ROWS))
    parts, seen = [], 0
    for rows, values in prefetch(table.matrices(features)):
        training = np.flatnonzero(chosen[rows])
        parts.append(values.take(training[-seen % stride :: stride], axis=1))
        seen += len(training)
    return np.concatenate(parts, axis=1)


def _center_and_scale(values: np.ndarray, is_built_in: bool) -> tuple[float, float]:
    known = values[~np.isnan(values)]
    if not len(known):
        return 0.0, 1.0
    center = _median(known)
    distance = np.abs(known.astype(np.float64) - center)
    # A dummy that is mostly 0 has no MAD, but still carries information.
    scale = _MAD_TO_SIGMA * _median(distance) or distance.mean() or 1.0
    if is_built_in and np.quantile(distance[:: len(distance) // 1000 + 1], 0.99) < _ROUNDING_NOISE:
        scale = 1.0
    return float(center), float(np.clip(scale, 1e-30, 1e38))


def _median(values: np.ndarray) -> float:
    """np.median selects several places at once, which is slower than selecting one."""
    middle = len(values) // 2
    parted = np.partition(values, middle)
    return float(parted[middle]) if len(values) % 2 else (float(parted[:middle].max()) + float(parted[middle])) / 2
