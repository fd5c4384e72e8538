"""Callbacks that tests plant in a run through its config."""

import os
import signal
import time
from pathlib import Path

import torch
from lightning.pytorch import Callback

from stocklstm import UserError


def plant(name, **arguments):
    return {"class_path": f"planted.{name}", "init_args": arguments}


class Crash(Exception):
    pass


class Interrupt(Callback):
    """At one pass, or in the validation after one step: send this process a signal, or crash without saving."""

    def __init__(self, at_pass: int = -1, validating_after: int = -1, how: str = "SIGINT"):
        self.at_pass, self.validating_after, self.how = at_pass, validating_after, how

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        if trainer.current_epoch * trainer.num_training_batches + index == self.at_pass:
            self.fire()

    def on_validation_start(self, trainer, module):
        if trainer.global_step == self.validating_after:
            self.fire()

    def fire(self):
        if self.how == "crash":
            raise Crash
        signal.raise_signal(getattr(signal, self.how))


class Dawdle(Callback):
    """From one step on, leave a file that says so and go slowly, so that scripts/slurm_check.sh can stop it."""

    def __init__(self, step: int):
        self.step = step

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step >= self.step:
            Path("dawdling").touch()
            time.sleep(0.2)


class FailOnRank(Callback):
    """One rank fails. As under NCCL, leaving the group would hang, and with `stuck` the other rank never notices."""

    def __init__(self, rank: int, stuck: bool):
        self.rank, self.stuck = rank, stuck

    def on_train_batch_end(self, trainer, *_):
        torch.distributed.destroy_process_group = lambda: time.sleep(999)
        if trainer.global_rank == self.rank:
            raise UserError(f"planted on rank {self.rank}")
        time.sleep(999 * self.stuck)


class NoteRows(Callback):
    """Write down the table row of every label that this rank trains or validates on."""

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.note(f"train{trainer.current_epoch}", batch)

    def on_validation_batch_end(self, trainer, module, outputs, batch, index):
        self.note(f"val{trainer.current_epoch}", batch)

    def note(self, name, batch):
        rows = [int(batch.first[b]) + k for k, b in (batch.y >= 0).nonzero().tolist()]
        with Path(f"{name}.{os.getpid()}.rows").open("a") as file:
            file.writelines(f"{row}\n" for row in rows)
