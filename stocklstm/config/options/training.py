"""The keys at the top of a config, and the `trainer.` keys that stocklstm looks at or has its own default for."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.config.declaration import (
    EVALUATING,
    LOOP,
    MEASURING,
    PER_MACHINE,
    RUNNING_A_MODEL,
    SCORING,
    TRAINING,
    TUNING,
    UNSAVED,
    Options,
    Rule,
    option,
)

_NOT_ON_WINDOWS = re.compile(r'[<>:"|?*\x00-\x1f]|[. ]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.IGNORECASE)

DEFAULT_EPOCHS = 4


@dataclass(frozen=True)
class RunOptions(Options):
    """The run"""

    seed_everything: bool | int = option(
        0,
        "The seed of the weights, the shuffle and dropout. `true` draws one, and config.yaml keeps it.",
        LOOP,
        resume=Rule.FIXED,
        least=0,
        most=2**32 - 1,
    )
    name: str | None = option(
        None,
        "The run's folder, under trainer.default_root_dir. Default: the names of the first config and the data, as "
        "in cpu-prices.",
        PER_MACHINE,
    )
    ckpt_path: str | None = option(
        None,
        "The checkpoint or run folder to resume or score. `last` or `best` looks in the newest run of this name.",
        UNSAVED,
        searchable=False,
        commands=("fit", *SCORING),
    )
    init_from: str | None = option(None, "Fine-tune: start from this checkpoint's weights and scaler.", UNSAVED)
    monitor: Literal["loss", "rank_ic", "sharpe"] = option(
        "loss",
        "The validation metric for best.ckpt, early stopping and sweeps: the `loss`, the `rank_ic`, or the "
        "`sharpe` ratio after model.cost_bps.",
        LOOP,
        resume=Rule.FIXED,
        searchable=False,
        commands=(*TRAINING, *EVALUATING),
    )
    patience: int | None = option(None, "Stop after this many validations without a gain in `monitor`.", LOOP, least=1)
    checkpoint_minutes: float = option(
        3.0, "Save last.ckpt after this many minutes, as well as after each epoch.", LOOP, per_machine=True, least=0
    )
    keep_every_epoch: bool = option(False, "Also keep each epoch's checkpoint.", LOOP)
    trace_steps: int = option(0, "Record this many steps with torch.profiler, for Perfetto.", UNSAVED, least=0)
    threads: int | None = option(
        None,
        "CPU threads for the model. Default: the cores that this process may use.",
        PER_MACHINE,
        searchable=True,
        least=1,
        most=10_000,
        cause_of={"arithmetic": 9, "validation": 6},
    )
    cuda_graph: bool = option(
        False,
        "Replay each training step as one CUDA graph, so that a fast GPU does not wait. No GPU has run it yet.",
        PER_MACHINE,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.name is not None and not _is_folder_name(self.name):
            fix = "Give a plain folder name; --trainer.default_root_dir says where."
            raise UserError(f"--name is {self.name!r}. {fix}")

    def require_name_for_new_folder(self) -> None:
        """Refuse a name that this system allows for no folder.

        Not every command checks this, since a run that was named on another system must still open.
        """
        if self.name and console.IS_WINDOWS and _NOT_ON_WINDOWS.search(self.name):
            rule = 'none of < > : " | ? *, no dot or space at its end, and no device such as NUL'
            raise UserError(f"--name is {self.name!r}, which Windows allows for no folder. Give one with {rule}.")


def _is_folder_name(name: str) -> bool:
    has_separator = "/" in name or "\\" in name
    return bool(name.strip(". ")) and not has_separator


@dataclass(frozen=True)
class TrainerOptions(Options):
    """Lightning's Trainer: any other argument of it is a `trainer.` key too"""

    # A key that is not declared here has the policy UNSAVED.
    prefix = "trainer."
    default_root_dir: str | None = option("runs", "The folder that holds the runs.", PER_MACHINE)
    accelerator: str = option("auto", "The kind of device: auto, cpu, cuda or mps.", PER_MACHINE, searchable=True)
    devices: list[int] | int | str = option(
        "auto",
        "How many devices to use, or a list of GPUs. `auto` is one, or as many as torchrun started.",
        PER_MACHINE,
        cause_of={"arithmetic": 3},
    )
    num_nodes: int = option(1, "How many machines train together.", UNSAVED, commands=("fit",))
    precision: int | str | None = option(
        None,
        "32-true, 64-true, 16-mixed or bf16-mixed. Default: from the hardware.",
        TUNING,
        commands=RUNNING_A_MODEL,
        cause_of={"arithmetic": 4, "transfer": 3, "validation": 5},
    )
    max_epochs: int | None = option(
        None, f"Stop after this many epochs. Default: {DEFAULT_EPOCHS}, unless max_steps is set.", LOOP
    )
    max_steps: int = option(-1, "Stop after this many optimizer steps.", LOOP)
    max_time: str | dict[str, int] | None = option(
        None, "Stop after this time, as DD:HH:MM:SS, counted over all resumes. Raise it to continue.", UNSAVED
    )
    min_epochs: int | None = option(None, "Patience does not stop the run before this many epochs.", LOOP)
    min_steps: int | None = option(None, "Patience does not stop the run before this many steps.", LOOP)
    gradient_clip_val: int | float | None = option(None, "Clip the gradients to this size.", LOOP, commands=MEASURING)
    gradient_clip_algorithm: str | None = option(
        None, "Clip by `norm`, the default, or by `value`.", LOOP, commands=MEASURING
    )
    limit_train_batches: int | float | None = option(
        None, "Limit each epoch to this many optimizer steps, or to this share of them.", LOOP, resume=Rule.FIXED
    )
    limit_val_batches: int | float | None = option(
        None, "Limit each validation to this many micro-batches, or to this share of them.", LOOP, searchable=False
    )
    val_check_interval: int | float | str | dict[str, int] | None = option(
        None, "Validate after this many optimizer steps, or this share of an epoch.", LOOP
    )
    check_val_every_n_epoch: int | None = option(1, "Validate after this many epochs.", LOOP)
    num_sanity_val_steps: int | None = option(0, "Micro-batches to validate before training.", UNSAVED)
    log_every_n_steps: int | None = option(
        20, "Log the training loss after this many steps.", LOOP, cause_of={"logging": 1}
    )
    # These two name classes, so Lightning's own parser reads them, as it does the keys that are not declared.
    logger: Any = option(
        None, "Loggers to use beside TensorBoard. `false` turns TensorBoard off.", UNSAVED, per_machine=True
    )
    callbacks: Any = option(None, "Callbacks to add to the built-in ones.", UNSAVED)
