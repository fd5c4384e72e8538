"""What a checkpoint remembers of its data, and how a file is read to match it."""

from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from stocklstm.compat.reading import keeps_any_fault
from stocklstm.config.options import DataOptions
from stocklstm.data.convert.features import BUILT_IN, FOR_SLOWER_ROWS
from stocklstm.data.convert.pipeline import Trained
from stocklstm.data.store.cache import cached_table, load_table
from stocklstm.data.table import FEATURE_FILE, ClassValue, Table
from stocklstm.data.windows.scaling import Scaler
from stocklstm.errors import UserError


@dataclass(frozen=True)
class FittedData:
    """What a checkpoint must remember of its data to read any file in the same way."""

    scaler: Scaler
    classes: list[ClassValue]
    kind: str
    label: str
    horizon: int
    fingerprint: str
    stocks: int
    dates: dict[str, str | None]  # of the split, such as `val_start`
    seen_until: str  # the last date that shaped the weights, in this run or one that it fine-tunes; "" if undated
    own_features: list[str]  # those that are the file's columns, and not built in
    target_scale: float  # the labels' typical size, in units of which the loss is measured
    join_timings: list[dict[str, Any]]  # as the table has them

    def as_dict(self) -> dict[str, Any]:
        return asdict(self) | {"features": self.scaler.features}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "FittedData":
        """`state` is a data module's, already upgraded. It holds other keys too."""
        values = {each.name: state[each.name] for each in fields(cls)}
        values["scaler"] = Scaler(**state["scaler"])
        return cls(**values)


def table_for_checkpoint(options: DataOptions, fitted: FittedData, same_file: bool) -> Table:
    """The very table that was trained on, where it can be had. Else the file is read for the checkpoint's features."""
    table = _trained_table(options, fitted) if same_file else None
    return table or _read_by_name(options, fitted)


def _trained_table(options: DataOptions, fitted: FittedData) -> Table | None:
    table = cached_table(options)
    if table and table.fingerprint == fitted.fingerprint:
        return table
    if fitted.kind == FEATURE_FILE and keeps_any_fault(options.reading_version):
        # Convert it as the run did, with no features named. Only then does the table warn of the columns that a new
        # run would choose differently. If the file can no longer be read so, reading it by name will say why.
        with suppress(UserError):
            table = load_table(options)
            if table.fingerprint == fitted.fingerprint:
                return table
    return None


def _read_by_name(options: DataOptions, fitted: FittedData) -> Table:
    """Ask for exactly the checkpoint's features, in its order, and for its label."""
    options = replace(options, features=[*fitted.scaler.features], exclude=None, horizon=fitted.horizon)
    trained = Trained(fitted.kind, fitted.join_timings)
    if fitted.kind == FEATURE_FILE:
        options = replace(options, extra_features=None, label=fitted.label, classes=fitted.classes or None)
        return load_table(options, trained)

    # A price file's own column may be named like a built-in feature. It must not be replaced by that feature.
    namesakes: list[int | str] = [name for name in fitted.own_features if name in BUILT_IN]
    table = load_table(replace(options, extra_features=namesakes or None), trained)
    intruding = [name for name in table.own_features if name in FOR_SLOWER_ROWS and name not in fitted.own_features]
    if intruding:
        cause = f"its column {intruding[0]!r} is named like a built-in feature that the checkpoint was trained with"
        raise UserError(f"{table.source}: {cause}. Rename the column.")
    own = [name for name in fitted.own_features if name in BUILT_IN or name in FOR_SLOWER_ROWS]
    missing = [name for name in own if name not in table.own_features]
    if missing:
        fix = "The checkpoint was trained with it: add it to the file."
        raise UserError(f"{table.source}: no column {missing[0]!r}. {fix}")
    return table
