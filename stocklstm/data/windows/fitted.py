"""What a checkpoint remembers of its data, and how a file is read to match it."""

import math
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from stocklstm.common.errors import UserError
from stocklstm.config.declaration import Rule
from stocklstm.config.migrations import shows_a_correction
from stocklstm.config.options import DataOptions, ReadingOptions
from stocklstm.data.cache import cached_table, load_table
from stocklstm.data.windows.scaling import Scaler
from stocklstm.ingest.conversion_job import Trained
from stocklstm.ingest.features import BUILT_IN, NOT_STANDARD, history_needed, set_of
from stocklstm.ingest.history import ROWS_OF_TRADED_VALUE
from stocklstm.ingest.table import FEATURE_FILE, ClassValue, Table
from stocklstm.ingest.tail import Tail, Wanted

_SPARE_PERIODS = 5  # `predict` compares the last date's stocks with those of so many before it


@dataclass(frozen=True)
class FittedData:
    """What a checkpoint must remember of its data to read any file in the same way."""

    scaler: Scaler
    classes: list[ClassValue]
    kind: str
    label: str
    horizon: int
    fingerprint: str  # of the table
    checksum: str | None  # of the files. A run that stored none has `file_facts` from its summary.
    file_facts: dict[str, Any]
    options: dict[str, Any]  # the `data.` options, without their prefix
    stocks: int
    dates: dict[str, str | None]  # of the split, such as `val_start`
    seen_until: str  # the last date that shaped the weights, in this run or one that it fine-tunes; "" if undated
    own_features: list[str]  # those that are the file's columns, and not built in
    target_scale: float  # the labels' typical size, in units of which the loss is measured
    join_timings: list[dict[str, Any]]  # as the table has them

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"features": self.scaler.features}

    @property
    def set_of_features(self) -> list[str]:
        """For each feature, the set that it is built in to, or nothing if it is the user's own."""
        own = {*self.own_features, *(self.options.get("formulas") or ())}
        return [set_of(name) if name not in own and self.kind != FEATURE_FILE else "" for name in self.scaler.features]

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "FittedData":
        """Take the fields from a data module's state, which is already upgraded and holds other keys too."""
        values = {each.name: state[each.name] for each in fields(cls)}
        values["scaler"] = Scaler(**state["scaler"])
        return cls(**values)


def table_for_checkpoint(options: DataOptions, fitted: FittedData, wanted: Wanted | None = None) -> Table:
    """Return the very table that was trained on, if the cache has it. Else read the file for the checkpoint.

    If only some dates are `wanted`, the table may be a tail.
    """
    table = cached_table(options) if options.path == fitted.options["path"] else None
    if table and table.fingerprint == fitted.fingerprint:
        return table
    return _read_by_name(options, fitted, _tail_for(wanted, options, fitted) if wanted else None)


def _tail_for(wanted: Wanted, options: DataOptions, fitted: FittedData) -> Tail | None:
    """Return the tail that gives the wanted dates the scores of the whole table, if one does."""
    if not fitted.checksum:  # such a run knows its own file by the whole table
        return None
    if options.max_gap is None and fitted.scaler.method == "rank":  # a window may hold ranks of any date
        return None
    labels = options.labels_per_sequence if options.scoring == "shared" else 1
    sequence = options.look_back + labels
    # A shared sequence begins with its block of weekdays, in which a market that never closes has more dates.
    periods = sequence + labels + (options.max_gap or 0) + _SPARE_PERIODS
    computed = [name for name in fitted.scaler.features if name not in fitted.own_features]
    rows, rows_across_stocks = history_needed(computed, options.formulas)
    if math.isinf(rows):
        return None
    # A stock's earlier rows need the other stocks of their dates. This covers one that has had a row every other day.
    periods += 2 * int(rows_across_stocks)
    return Tail(wanted, periods, rows=sequence + max(int(rows), ROWS_OF_TRADED_VALUE))


def is_same_file(table: Table, options: DataOptions, fitted: FittedData) -> bool:
    """Tell whether the table comes from the files and options of training, though we may now read them differently."""
    if table.fingerprint == fitted.fingerprint:
        return True
    if _how_it_is_read(options.as_dict()) != _how_it_is_read(fitted.options):
        return False
    if fitted.checksum:
        return table.checksum == fitted.checksum
    return shows_a_correction(fitted.file_facts, table.overview(), has_side_files=bool(options.side_files))


def _how_it_is_read(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that parse and filter the files, less the paths, since files may move."""
    chosen = {}
    for key, declared in ReadingOptions.declared().items():
        value = options[key.removeprefix("data.")]
        if declared.names_files:
            entries = value if isinstance(value, list) else [value]
            chosen[key] = [_keys_of(entry) for entry in entries if entry]
        elif declared.policy.resume is Rule.SAME_DATA:
            chosen[key] = value
    return chosen


def _keys_of(side_file: str | dict[str, Any]) -> dict[str, Any]:
    """Return a side file's keys, less its path and the `id_column` that today's reading may ask for."""
    keys = side_file if isinstance(side_file, dict) else {}
    return {key: value for key, value in keys.items() if key not in ("path", "id_column")}


def _read_by_name(options: DataOptions, fitted: FittedData, tail: Tail | None) -> Table:
    """Read the file with exactly the checkpoint's features, in its order, and with its label."""
    options = replace(options, features=[*fitted.scaler.features], exclude=None, horizon=fitted.horizon)
    trained = Trained(fitted.kind, fitted.join_timings)
    if fitted.kind == FEATURE_FILE:
        options = replace(options, extra_features=None, label=fitted.label, classes=fitted.classes or None)
        return load_table(options, trained, tail)

    # A price file's own column may be named like a built-in feature. It must not be replaced by that feature.
    namesakes: list[int | str] = [name for name in fitted.own_features if name in BUILT_IN]
    table = load_table(replace(options, extra_features=namesakes or None), trained, tail)
    intruding = [name for name in table.own_features if name in NOT_STANDARD and name not in fitted.own_features]
    if intruding:
        cause = f"its column {intruding[0]!r} is named like a built-in feature that the checkpoint was trained with"
        raise UserError(f"{table.source}: {cause}. Rename the column.")
    own = [name for name in fitted.own_features if name in BUILT_IN or name in NOT_STANDARD]
    missing = [name for name in own if name not in table.own_features]
    if missing:
        fix = "The checkpoint was trained with it: add it to the file."
        raise UserError(f"{table.source}: no column {missing[0]!r}. {fix}")
    return table
