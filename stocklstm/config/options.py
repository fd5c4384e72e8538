"""Every key of a config, with its default, its meaning and its policy. --help and docs/options.md are built from it."""

import codecs
import datetime
import os
import re
import zoneinfo
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from stocklstm.config.joins import Join
from stocklstm.config.policies import Options, Policy, Rule, option
from stocklstm.errors import UserError, require_one_of, suggestion

DATE_KEYS = ("train_start", "val_start", "test_start", "test_end")
_PATH_KEYS = ("path", "delistings", "universe")
NETWORKS = {"lstm": "LSTM", "gru": "GRU", "mlp": "MLP", "linear": "linear network"}  # with the report's names
DEFAULT_EPOCHS = 4
_MOST_PERIODS = 1_000_000

TRAINING = ("fit", "walk-forward", "sweep")
MEASURING = (*TRAINING, "doctor")
EVALUATING = ("validate", "test")
SCORING = (*EVALUATING, "predict")
EVERY_COMMAND = (*MEASURING, *SCORING, "prepare", "import")

FIXED, INHERITED, SAME_DATA, IGNORED = Rule
ARCHITECTURE = Policy(FIXED, FIXED, FIXED, MEASURING)
INPUTS = Policy(FIXED, FIXED, FIXED, (*MEASURING, "prepare", "import"))
TARGET = replace(INPUTS, searchable=False)
PARSING = Policy(SAME_DATA, INHERITED, INHERITED, EVERY_COMMAND)
FILTER = replace(PARSING, searchable=False)
SIDE_FILE = replace(FILTER, per_machine=True)
WINDOW = Policy(FIXED, FIXED, INHERITED, INPUTS.commands)
SPLIT_DATE = Policy(FIXED, IGNORED, IGNORED, (*INPUTS.commands, *EVALUATING), searchable=False)
BATCHING = Policy(FIXED, INHERITED, IGNORED, MEASURING)
TUNING = Policy(INHERITED, INHERITED, IGNORED, MEASURING)
LOOP = Policy(INHERITED, IGNORED, IGNORED, TRAINING)
# A stranger's checkpoint must not choose where files are written or name a class, so these are never taken from one.
UNSAVED = Policy(IGNORED, IGNORED, IGNORED, TRAINING)
PER_MACHINE = Policy(IGNORED, IGNORED, IGNORED, (*MEASURING, *SCORING), searchable=False, per_machine=True)


# fmt: off
@dataclass(frozen=True)
class RunOptions(Options):
    """The run"""

    seed_everything: bool | int = option(
        0, "The seed of the weights, the shuffle and dropout. `true` draws one, and config.yaml keeps it.",
        LOOP, resume=FIXED, least=0, most=2**32 - 1)
    name: str | int | None = option(
        None, "The folder under trainer.default_root_dir. Default: the stems of the first config and the data.",
        PER_MACHINE)
    ckpt_path: str | None = option(
        None, "A checkpoint or a run folder. `last` or `best` looks in the newest run of this name.",
        UNSAVED, searchable=False, commands=("fit", *SCORING))
    init_from: str | None = option(None, "Fine-tune: start from this checkpoint's weights and scaler.", UNSAVED)
    patience: int | None = option(None, "Stop after this many validations without a lower loss.", LOOP, least=1)
    checkpoint_minutes: float = option(
        3.0, "Save last.ckpt this often, as well as after each epoch.", LOOP, per_machine=True, least=0)
    keep_every_epoch: bool = option(False, "Also keep each epoch's checkpoint.", LOOP)
    trace_steps: int = option(0, "Record this many steps with torch.profiler, for Perfetto.", UNSAVED, least=0)
    threads: int | None = option(
        None, "CPU threads for the model. Default: the cores that this process may use.",
        PER_MACHINE, searchable=True, least=1, most=10_000, cause_of={"arithmetic": 9, "validation": 6})

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.name is not None and (not str(self.name).strip(". ") or set(str(self.name)) & set("/\\")):
            fix = "Give a plain folder name; --trainer.default_root_dir says where."
            raise UserError(f"--name is {self.name!r}. {fix}")


@dataclass(frozen=True)
class ReadingOptions(Options):
    """Reading: changing one of these converts the file again"""

    prefix = "data."
    id_column: str | None = option(None, "The column that names the stock. Default: found by name.", PARSING)
    date_column: str | None = option(None, "The column that holds the day. Default: found by name.", PARSING)
    columns: dict[str, str] | None = option(
        None, "Other columns by role, such as {close: Last, forward_return: fwd5}.", PARSING)
    label: str | None = option(
        None, "The label column. Default: cumret_{horizon}d_y, built from prices if the file has no `*_y` column.",
        TARGET)
    target: Literal["classes", "rank", "return"] = option(
        "classes", "Predict the forward return's class, its `rank` within the date, or the `return` itself.", TARGET,
        formerly="classes")
    horizon: int | None = option(
        None, "Periods (rows) that a label spans. Default: the N market days of cumret_Nd_y, else 5.",
        TARGET, least=1, most=_MOST_PERIODS)
    classes: list[int | float | str] | None = option(
        None, "Label values from lowest to highest. Default: numeric order.", TARGET)
    features: list[int | str] | None = option(
        None, "Column names, positions from zero, or built-in features. Default: all.", INPUTS)
    extra_features: list[int | str] | None = option(None, "Columns to use beside the default features.", INPUTS)
    exclude: list[int | str] | None = option(None, "Names or positions to leave out of the features.", INPUTS)
    separator: str | None = option(None, "The character between cells. Default: found from the header.", PARSING)
    decimal: Literal[".", ","] | None = option(None, "The decimal mark. Default: found from the numbers.", PARSING)
    encoding: str | None = option(None, "The text encoding. Default: UTF-8, UTF-16 or Windows-1252.", PARSING)
    date_format: str | None = option(
        None, "A strptime pattern such as %d/%m/%Y, or excel, sas or unix for counts of days or seconds.", PARSING)
    timezone: str | None = option(
        None, "The exchange's time zone, such as Asia/Tokyo, for timestamps that were saved in another.", PARSING)
    wide: Literal["closes", "returns"] | None = option(
        None, "What a table with a column for each stock holds. Default: found from its names and values.", PARSING)
    delistings: str | None = option(None, "CRSP's table of delistings, for prices that come without them.", SIDE_FILE)
    quantiles: int = option(
        3, "For price files, the number of equal classes within each date.", TARGET, least=2, most=100)
    thresholds: list[float] | None = option(
        None, "For price files, fixed forward returns between the classes, in place of quantiles.", TARGET)
    common_stocks: bool = option(False, "For CRSP, predict only US common stocks on NYSE, AMEX and Nasdaq.", FILTER)
    min_price: float | None = option(
        None, "For price files, predict only on days when the price is at least this.", FILTER, least=0)
    min_market_cap: float | None = option(
        None, "For price files, predict only on days when the market cap is at least this, in the file's unit.",
        FILTER, least=0)
    universe: str | None = option(
        None, "A file of membership spells, with an id, a first and a last day. Only members are predicted.", SIDE_FILE)
    join: list[str | dict[str, Any]] | None = option(
        None, "Files whose columns become features, by date or by id and date. Each is a path, or {path, lag, "
        "max_age, columns, date_column, id_column}.", SIDE_FILE)
    reading_version: int = option(
        2, "The rules by which files are read. A stored run keeps its own, so that its features stay the same.",
        TARGET, commands=(), least=1, most=2, formerly=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        cuts = self.thresholds
        if cuts is not None and (not 0 < len(cuts) < 100 or any(low >= high for low, high in pairwise(cuts))):
            raise UserError(f"--data.thresholds is {cuts}. Give rising returns, such as [-0.02,0.02].")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise UserError(f"--data.encoding is {self.encoding!r}. Give one such as utf-8 or cp1252.") from None
        if self.timezone and self.timezone not in zoneinfo.available_timezones():
            hint = suggestion(self.timezone, zoneinfo.available_timezones())
            raise UserError(f"--data.timezone is {self.timezone!r}. Give one such as America/New_York.{hint}")
        for key in ("classes", "thresholds"):
            if self.target != "classes" and getattr(self, key) is not None:
                raise UserError(f"--data.{key} has no effect with --data.target={self.target}. Remove one of them.")
        _ = self.joins  # it checks them
        if self.wide:
            require_one_of("data.wide", self.wide, ("closes", "returns"))
        if self.separator not in (None, "tab", "\\t") and len(str(self.separator).encode()) != 1:
            raise UserError(f"--data.separator is {self.separator!r}. Give one character, or the word tab.")

    @property
    def side_files(self) -> list[tuple[str, str]]:
        """Each option that names a further file to read, with that file."""
        files = [(f"data.{key}", path) for key in ("delistings", "universe") if (path := getattr(self, key))]
        return files + [("data.join", each.path) for each in self.joins]

    @property
    def joins(self) -> list[Join]:
        return [Join.of(each) for each in self.join or []]

    def changed_reading_options(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(ReadingOptions)}
        return {name: value for name, value in values.items() if value != getattr(ReadingOptions, name)}


@dataclass(frozen=True)
class DataOptions(ReadingOptions):
    """The data, its windows and its batches"""

    path: str | None = option(
        None, "A file, folder or glob. Default: a built-in synthetic sample.",
        FILTER, fine_tuning=IGNORED, per_machine=True)
    cache_dir: str | None = option(
        None, "Where the Parquet table and the panel go. Default: $STOCKLSTM_CACHE, else ./stocklstm_cache.",
        PER_MACHINE, searchable=True, commands=EVERY_COMMAND)
    look_back: int = option(
        21, "Periods (rows) in a window.", WINDOW, least=1, most=_MOST_PERIODS, cause_of={"arithmetic": 8})
    label_lag: int = option(
        1, "Rows from a window's last day to its label's row.", WINDOW, searchable=False, least=0, most=_MOST_PERIODS)
    max_gap: int | None = option(
        10, "Missing periods that a window may span; null for any.", PARSING, resume=FIXED, least=0)
    split: Literal["date", "none"] = option(
        "date", "Split by date into training, validation and test, or train on everything.", SPLIT_DATE)
    train_start: str | int | None = option(
        None, "First day of training. Default: the file's first.", SPLIT_DATE, searchable=True)
    val_start: str | int | None = option(None, "First day of validation. Default: 70% into the dates.", SPLIT_DATE)
    test_start: str | int | None = option(None, "First day of the test. Default: 85% into the dates.", SPLIT_DATE)
    test_end: str | int | None = option(None, "Last day of the test. Default: the file's last.", SPLIT_DATE)
    val_stride: int | None = option(
        None, "Validate on every n-th date. Default: the horizon, or 1 with shared scoring.",
        FILTER, resume=FIXED, commands=(*TRAINING, "validate"), least=1, most=_MOST_PERIODS, cause_of={"validation": 2})
    scaling: Literal["robust", "standard", "rank", "none"] = option(
        "robust", "`robust` (the training rows' median and MAD), `standard` (their mean and deviation), `rank` "
        "(within each date), or `none`.", ARCHITECTURE, commands=(*MEASURING, "import"))
    shuffle: bool = option(True, "Draw a new order and new cut points each epoch.", BATCHING)
    batch_size: int = option(
        4096, "Labels in an optimizer step, over all devices.",
        BATCHING, least=1, cause_of={"arithmetic": 10, "input": 4, "optimizer": 1, "other": 1, "logging": 2})
    min_steps_per_epoch: int = option(
        1, "Lower batch_size on small data until an epoch has this many steps.", BATCHING, least=1)
    micro_batch_size: int | None = option(
        None, "Sequences computed at once. It changes only speed and memory. Default: from the hardware.",
        PER_MACHINE, resume=INHERITED, searchable=True, least=1, most=2**31,
        cause_of={"arithmetic": 12, "other": 2})
    labels_per_sequence: int = option(
        42, "Neighbouring labels that share one sequence. 1 gives exact windows.",
        BATCHING, commands=PER_MACHINE.commands, least=1, cause_of={"arithmetic": 1, "input": 3})
    scoring: Literal["exact", "shared"] = option(
        "exact", "Validate, test and predict on `exact` windows, or faster on windows `shared` as in training.",
        TUNING, searchable=False, commands=(*TRAINING, *SCORING), formerly="exact", cause_of={"validation": 1})

    def __post_init__(self) -> None:
        super().__post_init__()
        # Plain text, because a Path or a date in a checkpoint would break weights_only loading.
        for key in DATE_KEYS:
            object.__setattr__(self, key, iso_date(f"data.{key}", getattr(self, key)))
        object.__setattr__(self, "join", self.join and [Join.plain(each) for each in self.join])
        for key in ("cache_dir", *_PATH_KEYS):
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

    @property
    def file_names(self) -> str:
        """For a message that one of them has changed."""
        return " or ".join([self.path or "the synthetic sample", *(path for _, path in self.side_files)])

    def with_absolute_paths(self) -> "DataOptions":
        """So that a checkpoint finds its files from any folder."""
        paths: dict[str, Any] = {key: _absolute(path) for key in _PATH_KEYS if (path := getattr(self, key))}
        return replace(self, **paths, join=self.join and [Join.plain(each, _absolute) for each in self.join])

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class ModelOptions(Options):
    """The model"""

    prefix = "model."
    network: str = option(
        "lstm", "`lstm`, `gru`, `mlp`, `linear`, or the class path of your own module, such as nets.MyNet.",
        ARCHITECTURE, commands=PER_MACHINE.commands, formerly="lstm", cause_of={"arithmetic": 6})
    loss: Literal["squared", "huber"] = option(
        "squared", "For a rank or a return. `huber` is linear beyond one standard deviation of the target.",
        ARCHITECTURE, searchable=False, formerly="squared")
    hidden_size: int = option(
        72, "Units in each layer.",
        ARCHITECTURE, least=1, most=100_000, cause_of={"arithmetic": 6, "optimizer": 3})
    num_layers: int = option(
        3, "Layers of the network.", ARCHITECTURE, least=1, most=1000, cause_of={"arithmetic": 7, "optimizer": 4})
    dropout: float = option(0.0, "Dropout between the layers and before the head.", TUNING)
    head_sizes: Sequence[int] = option(
        (), "Hidden layers between the network and the output, such as [24,12,6].", ARCHITECTURE, least=1)
    head_activation: Literal["relu", "leaky_relu", "gelu", "elu", "tanh", "sigmoid", "none"] = option(
        "relu", "What follows each of those hidden layers.",
        ARCHITECTURE, commands=(*MEASURING, "import"), formerly="relu")
    layout: Literal["dense", "packed"] = option(
        "dense", "Feed the LSTM a `dense` tensor or a `packed` sequence. They choose different cuDNN kernels.",
        TUNING, commands=PER_MACHINE.commands, cause_of={"arithmetic": 11})
    pad_features_to: int = option(
        8, "Add zero inputs up to a multiple of this, for tensor cores. 1 adds none.",
        ARCHITECTURE, least=1, most=100_000)
    learning_rate: float = option(0.003, "Adam's learning rate, at its peak if there is a schedule.", TUNING, least=0)
    weight_decay: float = option(0.0, "Decoupled weight decay, as in AdamW.", TUNING, least=0)
    schedule: Literal["constant", "linear", "cosine"] | None = option(
        "constant", "`linear` and `cosine` warm up over 5% of the steps, then decay to 0.", TUNING, commands=TRAINING)
    kernel: Literal["auto", "fused", "torch"] = option(
        "auto", "What runs the LSTM on a CPU: our `fused` kernel or `torch`'s. `auto` goes by hardware and shape.",
        TUNING, commands=PER_MACHINE.commands, per_machine=True, formerly="torch",
        cause_of={"arithmetic": 5, "validation": 3})

    def __post_init__(self) -> None:
        super().__post_init__()
        require_one_of("model.schedule", self.schedule or "constant", ("constant", "linear", "cosine"))
        if self.network not in NETWORKS and not re.fullmatch(r"\w+([.:]\w+)+", self.network):
            fix = f"Choose one of: {', '.join(NETWORKS)}; or give a class path such as nets.MyNet."
            raise UserError(f"--model.network is {self.network!r}. {fix}")
        if not 0 <= self.dropout < 1:
            raise UserError(f"--model.dropout is {self.dropout}. Give a number from 0 to below 1.")


@dataclass(frozen=True)
class TrainerOptions(Options):
    """Lightning's Trainer: any other argument of it is a `trainer.` key too"""

    # Lightning's own signature gives the types. A key that is not here has the policy UNSAVED.
    prefix = "trainer."
    default_root_dir: Any = option("runs", "The folder that holds the runs.", PER_MACHINE)
    accelerator: Any = option("auto", "auto, cpu, cuda or mps.", PER_MACHINE, searchable=True)
    devices: Any = option(
        "auto", "How many, or a list of GPUs. `auto` is one, or as many as torchrun started.",
        PER_MACHINE, cause_of={"arithmetic": 3})
    num_nodes: Any = option(1, "Machines that train together.", UNSAVED, commands=("fit",))
    precision: Any = option(
        None, "32-true, 64-true, 16-mixed or bf16-mixed. Default: from the hardware.",
        TUNING, commands=PER_MACHINE.commands, cause_of={"arithmetic": 4, "transfer": 3, "validation": 5})
    max_epochs: Any = option(None, f"Default: {DEFAULT_EPOCHS}, unless max_steps is set.", LOOP)
    max_steps: Any = option(-1, "Stop after this many optimizer steps.", LOOP)
    max_time: Any = option(None, "Stop after DD:HH:MM:SS, counted over all resumes. Raise it to continue.", UNSAVED)
    min_epochs: Any = option(None, "Patience does not stop the run before this many epochs.", LOOP)
    min_steps: Any = option(None, "Patience does not stop the run before this many steps.", LOOP)
    gradient_clip_val: Any = option(None, "Clip the gradients to this size.", LOOP)
    gradient_clip_algorithm: Any = option(None, "Clip by `norm`, the default, or by `value`.", LOOP)
    limit_train_batches: Any = option(None, "Optimizer steps in an epoch, or a share of them.", LOOP, resume=FIXED)
    limit_val_batches: Any = option(None, "Micro-batches in a validation, or a share of them.", LOOP, searchable=False)
    val_check_interval: Any = option(None, "Validate after this many optimizer steps, or this share of an epoch.", LOOP)
    check_val_every_n_epoch: Any = option(1, "Validate after this many epochs.", LOOP)
    num_sanity_val_steps: Any = option(0, "Micro-batches to validate before training.", UNSAVED)
    log_every_n_steps: Any = option(20, "Log the training loss this often.", LOOP, cause_of={"logging": 1})
    logger: Any = option(None, "Loggers to add to TensorBoard. `false` turns that off.", UNSAVED, per_machine=True)
    callbacks: Any = option(None, "Callbacks to add to the built-in ones.", UNSAVED)
# fmt: on


SECTIONS: tuple[type[Options], ...] = (RunOptions, DataOptions, ModelOptions, TrainerOptions)
OPTIONS = {key: declared for section in SECTIONS for key, declared in section.declared().items()}
FORMER_VALUES = {key: declared.formerly for key, declared in OPTIONS.items() if declared.formerly is not None}


def policy_of(key: str) -> Policy:
    """Also of a part of an option, such as data.columns.close, and of an addition to one, such as data.exclude+."""
    key = ".".join(key.removesuffix("+").split(".")[:2])
    return OPTIONS[key].policy if key in OPTIONS else UNSAVED


def default_val_stride(scoring: str, horizon: int) -> int:
    """Labels less than a horizon apart overlap, so exact scoring skips them. Shared scoring gets them for free."""
    return 1 if scoring == "shared" else horizon


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


def iso_date(key: str, value: object) -> str | None:
    if value is None:
        return None
    try:
        return datetime.datetime.fromisoformat(str(value)).date().isoformat()
    except ValueError:
        raise UserError(f"--{key} is {value!r}, which is not a date. Write it as 2012-01-31.") from None
