"""Filter a run's predictions. A filter never changes a score, as it would if the data were read anew."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stocklstm.common.errors import UserError
from stocklstm.config.options import DataOptions
from stocklstm.config.settings import Settings
from stocklstm.config.side_files import path_of
from stocklstm.data.cache import load_table
from stocklstm.data.windows.samples import Samples
from stocklstm.ingest.doubts import require_accepted
from stocklstm.ingest.side_files.universe import Universe
from stocklstm.runs.checkpoints import StoredCheckpoint

# Each filter's name under `data.`, and the stocks that pass it.
_WORDS = {
    "min_price": "with a price of at least {:g}",
    "min_market_cap": "with a market cap of at least {:,g}",
    "min_traded_value": "with a mean traded value of at least {:,g}",
    "common_stocks": "that are common stocks",
    "universe": "in {}",
    "max_gap": "that miss at most {} periods in a window",
}
_SELECTING = ("min_price", "min_market_cap", "min_traded_value", "common_stocks", "universe")


@dataclass(frozen=True)
class Filters:
    """The values of the filters on stocks, by their names under `data.`."""

    built_in: dict[str, Any]  # the predictions were made with these
    added: dict[str, Any]  # the report's own

    @classmethod
    def of(cls, settings: Settings, samples: Samples) -> "Filters":
        given = settings.data.with_absolute_paths()
        used = samples.options
        built_in = {name: getattr(used, name) for name in _SELECTING if getattr(used, name)}
        if used.max_gap is not None and used.max_gap < (DataOptions.max_gap or 0):
            built_in["max_gap"] = used.max_gap
        added = {}
        for name in _SELECTING:
            value = getattr(given, name)
            if settings.is_given(f"data.{name}") and (value or None) != built_in.get(name):
                _refuse_wider(name, value, built_in.get(name))
                added[name] = value
        return cls(built_in, added)

    @property
    def in_effect(self) -> dict[str, Any]:
        return self.built_in | self.added

    def in_words(self) -> str:
        """Return a sentence that says which stocks are judged, or nothing if all are."""
        filters = [*self.built_in.items(), *self.added.items()]
        # Of two limits on one thing, the stricter says it all. Two universes both count.
        filters = [(name, value) for name, value in filters if name == "universe" or value == self.in_effect[name]]
        parts = [f"{_WORDS[name].format(_short(value))} (data.{name})" for name, value in filters]
        return f"Only stocks {' and '.join(parts)} are judged." if parts else ""

    def select(self, frame: pd.DataFrame, samples: Samples, notes: list[str], doubts: list[str]) -> pd.DataFrame:
        """Keep the samples that pass the report's own filters, and add a note on each."""
        for name, value in self.added.items():
            passes = _passes(name, value, frame, samples, notes, doubts)
            if not passes.any():
                raise UserError(f"No test sample passes --data.{name}={value}. Loosen it.")
            notes.append(f"data.{name} leaves {passes.sum():,} of {len(frame):,} samples, with the same scores.")
            frame = frame[passes]
        return frame


def without_filters(settings: Settings, saved: StoredCheckpoint) -> Settings:
    """Return the settings by which the run's data is read and scored."""
    keys = {f"data.{name}" for name in _SELECTING}
    if _replaces_its_universe(settings, saved):
        keys.remove("data.universe")
    return settings.without(keys)


def _replaces_its_universe(settings: Settings, saved: StoredCheckpoint) -> bool:
    """Tell whether data.universe stands in for the run's own, which has moved or is of other data."""
    own = saved.options["data.universe"]
    if not own:
        return False
    path = settings.data.with_absolute_paths().path
    return not Path(path_of(own)).exists() or path not in (None, saved.options["data.path"])


def _refuse_wider(name: str, value: Any, built_in: Any) -> None:
    is_lower_limit = name.startswith("min_") and value and value < (built_in or 0)
    if not value or is_lower_limit:
        raise UserError(
            f"--data.{name} is {value}, but the run has predictions only for data.{name} {built_in}. "
            "A report can only narrow that. Remove the option, or train again."
        )


def _passes(
    name: str, value: Any, frame: pd.DataFrame, samples: Samples, notes: list[str], doubts: list[str]
) -> np.ndarray:
    """Tell which samples pass a filter, as they stood on the signal's date."""
    table = samples.table
    end_rows = frame["end_row"].to_numpy()
    if name == "universe":
        universe = Universe.read(replace(samples.options, universe=value), table.ids, table.calendar, notes)
        is_member = universe.holds(table.stock_of(np.arange(table.rows)), table.index["day"])
        found = universe.doubts(int((is_member & table.index["traded"]).sum()))
        require_accepted(universe.path, found, samples.options.accept or ())
        doubts += [doubt.in_words() for doubt in found]
        return is_member[end_rows]
    if name == "common_stocks":  # its columns are read only on demand. The rows stay the same.
        return load_table(replace(samples.options, common_stocks=True)).index["eligible"][end_rows]
    column = name.removeprefix("min_")
    if column not in frame:
        raise UserError(
            f"{table.source}: --data.{name} needs a {column.replace('_', ' ')}, and it has none. Remove it."
        )
    values = frame[column].to_numpy()
    return values >= values.dtype.type(value)  # in the column's own precision, so that a price of 5.1 passes 5.1


def _short(value: Any) -> Any:
    return Path(path_of(value)).name if isinstance(value, str | dict) else value
