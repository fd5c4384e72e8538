"""From a config to objects: the steps that training and scoring share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Trainer

from stocklstm import console
from stocklstm.data.module import StockDataModule
from stocklstm.data.panel import fits_fp16
from stocklstm.errors import UserError
from stocklstm.model import StockLSTM
from stocklstm.training.checkpoint_files import Saved
from stocklstm.training.config import Config
from stocklstm.training.hardware import choose_accelerator, choose_precision
from stocklstm.training.machine import this_machine


@dataclass(frozen=True)
class Placement:
    accelerator: str
    precision: str

    @property
    def device_name(self) -> str:
        machine = this_machine()
        return machine.card.name if self.accelerator == "cuda" and machine.card else machine.cpu


def accelerator_for(config: Config) -> str:
    choice = choose_accelerator(config["trainer.accelerator"], this_machine(), on_sample=config["data.path"] is None)
    if choice.note:
        console.say(choice.note)
    return choice.value


def placement_for(config: Config, accelerator: str, data: StockDataModule) -> Placement:
    in_range = fits_fp16(data.samples.table, data.options.scaling, data.samples.features)
    choice = choose_precision(config["trainer.precision"], accelerator, this_machine(), in_range)
    if choice.note:
        console.warn(choice.note)
    return Placement(accelerator, choice.value)


def make_data(config: Config, saved: Saved | None = None) -> StockDataModule:
    options = config.data
    if options.path:  # absolute, so that the checkpoint finds its file from any folder
        options = replace(options, path=str(Path(options.path).expanduser().absolute()))
    data = StockDataModule(**options.as_dict())
    if saved:
        data.take_scaler(saved.data)
    return data


def make_model(config: Config, data: StockDataModule, weights: Saved | None = None) -> StockLSTM:
    model = StockLSTM(**config["model"].as_dict(), num_features=data.num_features, num_classes=data.num_classes)
    if weights:
        try:
            model.load_state_dict(weights.content["state_dict"])
        except (RuntimeError, TypeError) as error:
            raise UserError(
                f"{weights.path}: its weights do not fit its own options. Use another checkpoint."
            ) from error
    return model


def make_trainer(arguments: dict[str, Any], placement: Placement, **ours: Any) -> Trainer:
    fixed: dict[str, Any] = {"enable_progress_bar": False, "enable_model_summary": False}
    try:
        return Trainer(**arguments | fixed | vars(placement) | ours)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(f"Lightning refuses the trainer options: {error}") from error


def as_list(value: Any) -> list[Any]:
    return (
        list(value) if isinstance(value, list | tuple) else [] if value is None or isinstance(value, bool) else [value]
    )


@contextmanager
def using_threads(asked: int | None, processes: int = 1) -> Iterator[None]:
    """torch counts the host's cores, which in a container can be many times what it may use."""
    before = torch.get_num_threads()
    fair = before if "OMP_NUM_THREADS" in os.environ else max(1, min(before, this_machine().cores // processes))
    torch.set_num_threads(asked or fair)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def explained_failures(data: StockDataModule) -> Iterator[None]:
    try:
        yield
    except MisconfigurationException as error:
        raise UserError(f"Lightning refuses the trainer options: {error}") from error
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        size = data.micro_batch_size
        fix = f"Set --data.micro_batch_size={max(1, size // 2)}; it changes speed, not the gradient."
        raise UserError(f"Out of memory with {size:,} sequences a pass. {fix}") from error


def is_out_of_memory(error: BaseException) -> bool:
    words = ("out of memory", "can't allocate memory", "not enough memory", "ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(word in str(error) for word in words)
