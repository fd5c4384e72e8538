"""The `data.` keys that say where the data is, and how it is cut into windows, periods and batches."""

import datetime
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from stocklstm.common.errors import UserError, require_one_of
from stocklstm.config.declaration import (
    ARCHITECTURE,
    BATCHING,
    EVERY_COMMAND,
    FILTER,
    MEASURING,
    PARSING,
    PER_MACHINE,
    RUNNING_A_MODEL,
    SCORING,
    SPLIT_DATE,
    TRAINING,
    TUNING,
    WINDOW,
    Rule,
    option,
)
from stocklstm.config.options.reading import MOST_PERIODS, ReadingOptions
from stocklstm.config.side_files import absolute, with_path_changed

DATE_KEYS = ("train_start", "val_start", "test_start", "test_end")
# The doubts that refuse a file unless `data.accept` names them. docs/doubts.md has them all.
DOUBTS = (
    "splits",
    "adjusted_twice",
    "mixed_prices",
    "future",
    "blank_code",
    "forward_return",
    "join_survivors",
    "timezone",
    "date_order",
    "sheets",
    "restated",
    "todays_codes",
    "universe_column",
)


@dataclass(frozen=True)
class DataOptions(ReadingOptions):
    """The data, its windows and its batches"""

    path: str | None = option(
        None,
        "Your data: a file, a folder or a glob. Default: a built-in synthetic sample.",
        FILTER,
        fine_tuning=Rule.IGNORED,
        per_machine=True,
        names_files=True,
    )
    cache_dir: str | None = option(
        None,
        "The folder for converted data. Default: $STOCKLSTM_CACHE, else ./stocklstm_cache.",
        PER_MACHINE,
        searchable=True,
        commands=EVERY_COMMAND,
    )
    look_back: int = option(
        21,
        "How many periods (rows) of a stock's past the model sees: the length of a window.",
        WINDOW,
        least=1,
        most=MOST_PERIODS,
        cause_of={"arithmetic": 8},
    )
    label_lag: int = option(
        1,
        "How many rows after a window's last day its label is taken from.",
        WINDOW,
        searchable=False,
        least=0,
        most=MOST_PERIODS,
    )
    max_gap: int | None = option(
        10, "How many missing periods a window may span. `null` allows any number.", PARSING, resume=Rule.FIXED, least=0
    )
    price_limits: Literal["auto", "none"] | list[float] = option(
        "auto",
        "The daily price limits at which nothing is bought or sold: `auto` finds them in the file, `none` allows every "
        "close, or give shares such as [0.05,0.1].",
        PARSING,
        resume=Rule.FIXED,
        searchable=False,
    )
    accept: list[str] | None = option(
        None,
        "The doubts about the data that you take on, by the names that their errors give. Each report repeats them.",
        PARSING,
        resume=Rule.INHERITED,
        searchable=False,
        per_machine=True,
    )
    split: Literal["date", "live", "none"] = option(
        "date",
        "Split by `date` into training, validation and test. `live` trains and validates up to the last date, with no "
        "test, and `none` trains on everything.",
        SPLIT_DATE,
    )
    train_start: str | None = option(
        None, "First day of training. Default: the file's first.", SPLIT_DATE, searchable=True
    )
    val_start: str | None = option(
        None, "First day of validation. Default: 70% into the dates, or 85% with `live`.", SPLIT_DATE
    )
    test_start: str | None = option(None, "First day of the test. Default: 85% into the dates.", SPLIT_DATE)
    test_end: str | None = option(None, "Last day of the test. Default: the file's last.", SPLIT_DATE)
    train_on: Literal["eligible", "all"] = option(
        "eligible",
        "Train on the `eligible` stocks, which pass the universe and the filters, or on `all` that trade. Only the "
        "eligible are validated, tested and predicted.",
        BATCHING,
        commands=(*MEASURING, "prepare"),
    )
    val_stride: int | None = option(
        None,
        "Validate on every n-th date. Default: the horizon, or 1 with shared scoring.",
        FILTER,
        resume=Rule.FIXED,
        commands=(*TRAINING, "validate"),
        least=1,
        most=MOST_PERIODS,
        cause_of={"validation": 2},
    )
    scaling: Literal["robust", "standard", "rank", "none"] = option(
        "robust",
        "`robust` (the training rows' median and MAD), `standard` (their mean and deviation), `rank` "
        "(within each date), or `none`.",
        ARCHITECTURE,
        commands=(*MEASURING, "import"),
    )
    shuffle: bool = option(
        True, "In each epoch, cut the stocks' histories into sequences anew, and shuffle those.", BATCHING
    )
    batch_size: int = option(
        4096,
        "How many labels one optimizer step trains on, over all devices.",
        BATCHING,
        least=1,
        cause_of={"arithmetic": 10, "input": 4, "optimizer": 1, "other": 1, "logging": 2},
    )
    min_steps_per_epoch: int = option(
        1, "Lower batch_size on small data until an epoch has this many steps.", BATCHING, least=1
    )
    sequence_multiple: int = option(
        1,
        "Round a step of shared windows to the nearest multiple of this many sequences, which a processor computes "
        "without waste. It changes the steps, and so the seeded losses.",
        BATCHING,
        least=1,
        most=1 << 16,
        cause_of={"arithmetic": 12},
    )
    micro_batch_size: int | None = option(
        None,
        "How many sequences are computed at once. It changes only speed and memory. Default: from the hardware.",
        PER_MACHINE,
        resume=Rule.INHERITED,
        searchable=True,
        least=1,
        most=2**31,
        cause_of={"arithmetic": 12, "other": 2},
    )
    labels_per_sequence: int = option(
        42,
        "How many of a stock's consecutive labels are trained in one sequence, which saves computing their "
        "overlapping windows again. 1 gives each label its exact window.",
        BATCHING,
        commands=RUNNING_A_MODEL,
        least=1,
        cause_of={"arithmetic": 1, "input": 3},
    )
    scoring: Literal["exact", "shared"] = option(
        "exact",
        "Validate, test and predict on `exact` windows, or faster on windows `shared` as in training.",
        TUNING,
        searchable=False,
        commands=(*TRAINING, *SCORING),
        cause_of={"validation": 1},
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._make_plain()
        self._check_split_dates()
        self._check_price_limits()
        for name in self.accept or ():
            require_one_of("data.accept", name, DOUBTS)

    def _make_plain(self) -> None:
        """Turn dates and paths into text, since a checkpoint that holds other objects cannot be loaded safely."""
        texts = {name: iso_date(f"data.{name}", getattr(self, name)) for name in DATE_KEYS}
        paths = self._changed_paths(os.fspath)
        if self.cache_dir:
            paths["cache_dir"] = os.fspath(self.cache_dir)
        for name, value in (texts | paths).items():
            object.__setattr__(self, name, value)

    def _check_price_limits(self) -> None:
        limits = self.price_limits
        are_shares = not isinstance(limits, str) and len(limits) > 0 and all(0 < limit < 1 for limit in limits)
        if not are_shares and limits not in ("auto", "none"):
            raise UserError(f"--data.price_limits is {limits}. Give auto, none, or shares such as [0.05,0.1].")

    def _check_split_dates(self) -> None:
        given = [(name, getattr(self, name)) for name in DATE_KEYS if getattr(self, name)]
        if given and self.split == "none":
            first_name, _ = given[0]
            raise UserError(f"--data.{first_name} has no effect with --data.split=none. Add --data.split=date.")
        if self.split == "live" and (self.test_start or self.test_end):
            name = "test_start" if self.test_start else "test_end"
            raise UserError(f"--data.split=live has no test. Add --data.{name}=null, or --data.split=date.")
        for (early_name, early), (late_name, late) in pairwise(given):
            # The test may be a single day. Every other period ends the day before the next one starts.
            is_in_order = early <= late if late_name == "test_end" else early < late
            if not is_in_order:
                raise UserError(f"--data.{early_name} ({early}) must come before --data.{late_name} ({late}).")

    @property
    def cache(self) -> Path:
        """The folder for converted data."""
        folder = self.cache_dir or os.environ.get("STOCKLSTM_CACHE") or "stocklstm_cache"
        return Path(folder).expanduser().absolute()

    @property
    def file_names(self) -> str:
        """The names of the main file and the side files, for a message that one of them has changed."""
        side_files = [path for _, path in self.side_files]
        return " or ".join([self.path or "the synthetic sample", *side_files])

    def with_absolute_paths(self) -> "DataOptions":
        """Return these options with absolute paths, so that a checkpoint finds its files from any folder."""
        return replace(self, **self._changed_paths(absolute))

    def _changed_paths(self, change: Callable[[str], str]) -> dict[str, Any]:
        """Return each option that names files and is set, with `change` applied to its paths."""
        changed: dict[str, Any] = {}
        for key, declared in self.declared().items():
            name = key.removeprefix(self.prefix)
            value = getattr(self, name)
            if not declared.names_files or not value:
                continue
            if name == "join":
                changed[name] = [with_path_changed(entry, change) for entry in value]
            else:
                changed[name] = with_path_changed(value, change)
        return changed


def default_val_stride(scoring: str, horizon: int) -> int:
    """Return the default of data.val_stride.

    Labels less than a horizon apart overlap, so exact scoring skips them. Shared scoring gets them for free.
    """
    return 1 if scoring == "shared" else horizon


def iso_date(key: str, value: object) -> str | None:
    """Write a date as 2012-01-31, and refuse a value that is no date."""
    if value is None:
        return None
    try:
        return datetime.datetime.fromisoformat(str(value)).date().isoformat()
    except ValueError:
        raise UserError(f"--{key} is {value!r}, which is not a date. Write it as 2012-01-31.") from None
