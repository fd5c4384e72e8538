"""The `trainer.` keys that stocklstm itself looks at, or for which it has its own default."""

from dataclasses import dataclass
from typing import Any

from stocklstm.config.declaration import Options, option
from stocklstm.config.policies import (
    LOOP,
    MEASURING,
    PER_MACHINE,
    RUNNING_A_MODEL,
    TUNING,
    UNSAVED,
    Rule,
)

DEFAULT_EPOCHS = 4


@dataclass(frozen=True)
class TrainerOptions(Options):
    """Lightning's Trainer: any other argument of it is a `trainer.` key too"""

    # A key that is not declared here has the policy UNSAVED.
    prefix = "trainer."
    default_root_dir: str | None = option("runs", "The folder that holds the runs.", PER_MACHINE)
    accelerator: str = option("auto", "auto, cpu, cuda or mps.", PER_MACHINE, searchable=True)
    devices: list[int] | int | str = option(
        "auto",
        "How many, or a list of GPUs. `auto` is one, or as many as torchrun started.",
        PER_MACHINE,
        cause_of={"arithmetic": 3},
    )
    num_nodes: int = option(1, "Machines that train together.", UNSAVED, commands=("fit",))
    precision: int | str | None = option(
        None,
        "32-true, 64-true, 16-mixed or bf16-mixed. Default: from the hardware.",
        TUNING,
        commands=RUNNING_A_MODEL,
        cause_of={"arithmetic": 4, "transfer": 3, "validation": 5},
    )
    max_epochs: int | None = option(None, f"Default: {DEFAULT_EPOCHS}, unless max_steps is set.", LOOP)
    max_steps: int = option(-1, "Stop after this many optimizer steps.", LOOP)
    max_time: str | dict[str, int] | None = option(
        None, "Stop after DD:HH:MM:SS, counted over all resumes. Raise it to continue.", UNSAVED
    )
    min_epochs: int | None = option(None, "Patience does not stop the run before this many epochs.", LOOP)
    min_steps: int | None = option(None, "Patience does not stop the run before this many steps.", LOOP)
    gradient_clip_val: int | float | None = option(None, "Clip the gradients to this size.", LOOP, commands=MEASURING)
    gradient_clip_algorithm: str | None = option(
        None, "Clip by `norm`, the default, or by `value`.", LOOP, commands=MEASURING
    )
    limit_train_batches: int | float | None = option(
        None, "Optimizer steps in an epoch, or a share of them.", LOOP, resume=Rule.FIXED
    )
    limit_val_batches: int | float | None = option(
        None, "Micro-batches in a validation, or a share of them.", LOOP, searchable=False
    )
    val_check_interval: int | float | str | dict[str, int] | None = option(
        None, "Validate after this many optimizer steps, or this share of an epoch.", LOOP
    )
    check_val_every_n_epoch: int | None = option(1, "Validate after this many epochs.", LOOP)
    num_sanity_val_steps: int | None = option(0, "Micro-batches to validate before training.", UNSAVED)
    log_every_n_steps: int | None = option(20, "Log the training loss this often.", LOOP, cause_of={"logging": 1})
    # These two name classes, so Lightning's own parser reads them, as it does the keys that are not declared.
    logger: Any = option(None, "Loggers to add to TensorBoard. `false` turns that off.", UNSAVED, per_machine=True)
    callbacks: Any = option(None, "Callbacks to add to the built-in ones.", UNSAVED)
