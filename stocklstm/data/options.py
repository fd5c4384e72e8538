"""The `data.` keys of a config."""

import datetime
import os
from dataclasses import asdict, dataclass, fields
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from stocklstm.errors import UserError, require_at_least, require_one_of

SCALINGS = ("robust", "rank", "none")
DATE_KEYS = ("train_start", "val_start", "test_start", "test_end")


@dataclass(frozen=True)
class ReadingOptions:
    """The options that shape the Parquet table. Changing one converts the file again.

    Args:
        id_column: The column that names the stock. Found by name when unset.
        date_column: The column that holds the day. Found by name when unset.
        columns: Other columns by role, such as {close: Last, forward_return: fwd5}.
        label: The label column. Default: cumret_{horizon}d_y, built from prices when the file has no *_y column.
        horizon: Market days that a label spans. Default: N of a label named cumret_Nd_y, else 5.
        classes: Label values from lowest to highest. Default: numeric order.
        features: Column names, positions from zero, or built-in features. Default: all.
        extra_features: Columns to use beside the default features.
        exclude: Names or positions to leave out of the features.
        separator: The character between cells. Found from the header when unset.
        decimal: The decimal mark. Found from the numbers when unset.
        encoding: The text encoding. UTF-8, UTF-16 and Windows-1252 are found when unset.
        date_format: A strptime pattern such as %d/%m/%Y, or excel, sas or unix for day and second counts.
        quantiles: For price files, the number of equal classes within each date.
        thresholds: For price files, fixed forward returns between the classes, in place of quantiles.
        common_stocks: For CRSP, predict only US common stocks on NYSE, AMEX and Nasdaq.
        min_price: For price files, predict only on days when the price is at least this.
        min_market_cap: For price files, predict only on days when the size is at least this, in the file's unit.
    """

    id_column: str | None = None
    date_column: str | None = None
    columns: dict[str, str] | None = None
    label: str | None = None
    horizon: int | None = None
    classes: list[int | float | str] | None = None
    features: list[int | str] | None = None
    extra_features: list[int | str] | None = None
    exclude: list[int | str] | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    date_format: str | None = None
    quantiles: int = 3
    thresholds: list[float] | None = None
    common_stocks: bool = False
    min_price: float | None = None
    min_market_cap: float | None = None

    def __post_init__(self) -> None:
        require_at_least(1, "data.", horizon=self.horizon)
        require_at_least(0, "data.", min_price=self.min_price, min_market_cap=self.min_market_cap)
        if not 2 <= self.quantiles <= 100:
            raise UserError(f"--data.quantiles is {self.quantiles}. Give a number from 2 to 100.")
        cuts = self.thresholds
        if cuts is not None and (not 0 < len(cuts) < 100 or any(low >= high for low, high in pairwise(cuts))):
            raise UserError(f"--data.thresholds is {cuts}. Give rising returns, such as [-0.02,0.02].")
        if self.separator not in (None, "tab", "\\t") and len(str(self.separator).encode()) != 1:
            raise UserError(f"--data.separator is {self.separator!r}. Give one character, or the word tab.")

    def reading(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(ReadingOptions)}


@dataclass(frozen=True)
class DataOptions(ReadingOptions):
    """The data: what to read, and how to cut it into windows and batches.

    Args:
        path: A file, folder or glob. Default: a built-in synthetic sample.
        cache_dir: Where the Parquet table and the panel go. Default: $STOCKLSTM_CACHE, else ./stocklstm_cache.
        look_back: Days in a window.
        label_lag: Rows from a window's last day to its label's row.
        max_gap: Missing market days that a window may span; null for any.
        split: Split by date into training, validation and test, or train on everything.
        train_start: First day of training. Default: the file's first.
        val_start: First day of validation. Default: 70% into the dates.
        test_start: First day of the test. Default: 85% into the dates.
        test_end: Last day of the test. Default: the file's last.
        val_stride: Validate on every n-th date. Default: the horizon, or 1 with shared scoring.
        scaling: Median and MAD of the training rows, ranks within each date, or none.
        shuffle: Draw a new order and new cut points each epoch.
        batch_size: Labels in an optimizer step, over all devices.
        min_steps_per_epoch: Lower batch_size on small data until an epoch has this many steps.
        micro_batch_size: Sequences in one pass. It changes speed and memory only. Default: from the hardware.
        labels_per_sequence: Labels that share one pass over a sequence. 1 gives exact windows.
        scoring: Validate, test and predict on exact windows, or on windows shared as in training, which is faster.
    """

    path: str | None = None
    cache_dir: str | None = None
    look_back: int = 21
    label_lag: int = 1
    max_gap: int | None = 10
    split: Literal["date", "none"] = "date"
    train_start: str | int | None = None
    val_start: str | int | None = None
    test_start: str | int | None = None
    test_end: str | int | None = None
    val_stride: int | None = None
    scaling: Literal["robust", "rank", "none"] = "robust"
    shuffle: bool = True
    batch_size: int = 4096
    min_steps_per_epoch: int = 1
    micro_batch_size: int | None = None
    labels_per_sequence: int = 42
    scoring: Literal["exact", "shared"] = "exact"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least(0, "data.", label_lag=self.label_lag, max_gap=self.max_gap)
        counts = "look_back val_stride batch_size min_steps_per_epoch micro_batch_size labels_per_sequence"
        require_at_least(1, "data.", **{name: getattr(self, name) for name in counts.split()})
        require_one_of("data.split", self.split, ("date", "none"))
        require_one_of("data.scaling", self.scaling, SCALINGS)
        require_one_of("data.scoring", self.scoring, ("exact", "shared"))
        # Plain text, because a Path or a date in a checkpoint would break weights_only loading.
        for key in DATE_KEYS:
            object.__setattr__(self, key, iso_date(f"data.{key}", getattr(self, key)))
        for key in ("path", "cache_dir"):
            object.__setattr__(self, key, getattr(self, key) and os.fspath(getattr(self, key)))
        given = [(key, getattr(self, key)) for key in DATE_KEYS if getattr(self, key)]
        if given and self.split == "none":
            raise UserError(f"--data.{given[0][0]} has no effect with --data.split=none. Add --data.split=date.")
        for (early_key, early), (late_key, late) in pairwise(given):
            if early > late or (early == late and late_key != "test_end"):
                raise UserError(f"--data.{early_key} ({early}) must come before --data.{late_key} ({late}).")

    @property
    def cache(self) -> Path:
        return Path(self.cache_dir or os.environ.get("STOCKLSTM_CACHE") or "stocklstm_cache").expanduser().absolute()

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def default_val_stride(scoring: str, horizon: int) -> int:
    """Labels less than a horizon apart overlap, so exact scoring skips them. A shared sequence passes them anyway."""
    return 1 if scoring == "shared" else horizon


def iso_date(option: str, value: object) -> str | None:
    if value is None:
        return None
    try:
        return datetime.datetime.fromisoformat(str(value)).date().isoformat()
    except ValueError:
        raise UserError(f"--{option} is {value!r}, which is not a date. Write it as 2012-01-31.") from None
