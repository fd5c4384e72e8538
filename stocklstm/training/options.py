"""The top-level keys of a config."""

from dataclasses import dataclass

from stocklstm.errors import UserError, require_at_least

DEFAULT_EPOCHS = 4
TRAINER_DEFAULTS = {"default_root_dir": "runs", "num_sanity_val_steps": 0, "log_every_n_steps": 20}


@dataclass(frozen=True)
class RunOptions:
    """The run: its name, where it starts from, when it stops and what it saves.

    Args:
        name: The folder under trainer.default_root_dir. Default: the stems of the first config and the data.
        ckpt_path: A checkpoint or a run folder. `last` or `best` looks in the newest run of this name.
        init_from: Start a new run from this checkpoint's weights and scaler, to fine-tune.
        patience: Stop after this many validations without a lower loss; null for never.
        checkpoint_minutes: Save last.ckpt this often, as well as after each epoch.
        keep_every_epoch: Also keep each epoch's checkpoint.
        trace_steps: Record this many steps with torch.profiler, for Perfetto.
        threads: CPU threads for the model. Default: the cores that this process may use.
    """

    name: str | int | None = None
    ckpt_path: str | None = None
    init_from: str | None = None
    patience: int | None = None
    checkpoint_minutes: float = 3.0
    keep_every_epoch: bool = False
    trace_steps: int = 0
    threads: int | None = None

    def __post_init__(self) -> None:
        require_at_least(1, "", patience=self.patience, threads=self.threads)
        require_at_least(0, "", checkpoint_minutes=self.checkpoint_minutes, trace_steps=self.trace_steps)
        if self.name is not None and (not str(self.name).strip(". ") or any(mark in str(self.name) for mark in "/\\")):
            raise UserError(
                f"--name is {self.name!r}. Give a plain folder name; --trainer.default_root_dir says where."
            )
