"""The keys at the top of a config."""

import re
from dataclasses import dataclass
from typing import Literal

from stocklstm import console
from stocklstm.config.declaration import Options, option
from stocklstm.config.policies import (
    EVALUATING,
    LOOP,
    PER_MACHINE,
    SCORING,
    TRAINING,
    UNSAVED,
    Rule,
)
from stocklstm.errors import UserError

_NOT_ON_WINDOWS = re.compile(r'[<>:"|?*\x00-\x1f]|[. ]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.IGNORECASE)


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
        "The folder under trainer.default_root_dir. Default: the stems of the first config and the data.",
        PER_MACHINE,
    )
    ckpt_path: str | None = option(
        None,
        "A checkpoint or a run folder. `last` or `best` looks in the newest run of this name.",
        UNSAVED,
        searchable=False,
        commands=("fit", *SCORING),
    )
    init_from: str | None = option(None, "Fine-tune: start from this checkpoint's weights and scaler.", UNSAVED)
    monitor: Literal["loss", "rank_ic", "sharpe"] = option(
        "loss",
        "What chooses best.ckpt, ends patience and ranks a sweep: the validation's `loss`, its `rank_ic`, or its "
        "`sharpe` ratio after model.cost_bps.",
        LOOP,
        resume=Rule.FIXED,
        searchable=False,
        commands=(*TRAINING, *EVALUATING),
    )
    patience: int | None = option(None, "Stop after this many validations without a gain in `monitor`.", LOOP, least=1)
    checkpoint_minutes: float = option(
        3.0, "Save last.ckpt this often, as well as after each epoch.", LOOP, per_machine=True, least=0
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

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.name is not None and not _is_folder_name(self.name):
            fix = "Give a plain folder name; --trainer.default_root_dir says where."
            raise UserError(f"--name is {self.name!r}. {fix}")

    def require_name_for_new_folder(self) -> None:
        """This is not checked for every command, since a run that was named on another system must still open."""
        if self.name and console.IS_WINDOWS and _NOT_ON_WINDOWS.search(self.name):
            rule = 'none of < > : " | ? *, no dot or space at its end, and no device such as NUL'
            raise UserError(f"--name is {self.name!r}, which Windows allows for no folder. Give one with {rule}.")


def _is_folder_name(name: str) -> bool:
    has_separator = "/" in name or "\\" in name
    return bool(name.strip(". ")) and not has_separator
