"""From a config to objects: the steps that training and scoring share."""

import os
import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment

from stocklstm import console, slurm
from stocklstm.data.module import StockDataModule
from stocklstm.data.placement import input_dtype, usable_card_bytes
from stocklstm.errors import UserError
from stocklstm.fused.choice import Kernel
from stocklstm.model import StockLSTM
from stocklstm.training.checkpoint_files import Saved
from stocklstm.training.config import Config
from stocklstm.training.hardware import choose_accelerator, choose_precision, count_devices
from stocklstm.training.machine import this_machine


@dataclass(frozen=True)
class Placement:
    accelerator: str
    precision: str
    index: int = 0  # of the card, where one alone is used

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", self.index) if self.accelerator == "cuda" else torch.device(self.accelerator)

    @property
    def dtype(self) -> torch.dtype:
        return input_dtype(self.precision, self.accelerator)

    def micro_batch_size(
        self, data: StockDataModule, model: StockLSTM, labels_per_sequence: int, scoring: bool = False
    ) -> int:
        """For work that has no trainer to ask."""
        card_bytes = usable_card_bytes(self.device) if self.accelerator == "cuda" else None
        return data.sequences_per_pass(labels_per_sequence, model.state_width, self.dtype, card_bytes, scoring)

    def kernel(self, model: StockLSTM, sequences: int) -> Kernel:
        return model.kernel_for(
            self.accelerator, torch.float64 if self.precision == "64-true" else self.dtype, sequences
        )

    def facts(self) -> dict[str, Any]:
        """What a run's summary and a doctor's result both record, and `compare` reads."""
        machine = this_machine()
        name = machine.card.name if self.accelerator == "cuda" and machine.card else machine.cpu
        return {
            "device": self.accelerator,
            "device_name": name,
            "precision": self.precision,
            "machine": asdict(machine),
        }


def accelerator_for(config: Config) -> str:
    choice = choose_accelerator(config["trainer.accelerator"], this_machine(), on_sample=config["data.path"] is None)
    if choice.note:
        console.say(choice.note)
    devices = count_devices(config["trainer.devices"], choice.value, this_machine())
    if config.command == "fit":
        slurm.check_tasks(devices, config["trainer.num_nodes"])
    else:
        slurm.require_one_task(config.command)
    return choice.value


def placement_for(config: Config, accelerator: str, data: StockDataModule) -> Placement:
    choice = choose_precision(config["trainer.precision"], accelerator, this_machine(), data.fits_fp16)
    if choice.note:
        console.warn(choice.note)
    devices = config["trainer.devices"]
    return Placement(accelerator, choice.value, devices[0] if isinstance(devices, list) and devices else 0)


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


def ready_kernel(model: StockLSTM, placement: Placement, sequences: int) -> Kernel:
    """Settle it for passes of this size, and compile it if need be while Ctrl-C still acts at once."""
    model.sequences_per_pass, kernel = sequences, placement.kernel(model, sequences)
    if kernel.name == "fused":
        from stocklstm.fused.compiling import compiled

        compiled()
    elif model.hparams["kernel"] == "fused":
        console.warn(f"Using torch's LSTM in place of model.kernel=fused: {kernel.reason}.")
    return kernel


def sequences_in_pass(batch_size: int, labels_per_sequence: int, micro_batch_size: int, ranks: int = 1) -> int:
    return min(micro_batch_size, -(-batch_size // (labels_per_sequence * ranks)))


def make_trainer(arguments: dict[str, Any], placement: Placement, **ours: Any) -> Trainer:
    fixed: dict[str, Any] = {"enable_progress_bar": False, "enable_model_summary": False}
    fixed |= {"accelerator": placement.accelerator, "precision": placement.precision}
    options = arguments | fixed | ours
    plugins = as_list(options.get("plugins"))
    if not torch.distributed.is_initialized() and not any(isinstance(each, ClusterEnvironment) for each in plugins):
        options["plugins"] = [*plugins, LightningEnvironment()]  # one process, whatever Slurm's variables say
    try:
        return Trainer(**options)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(f"Lightning refuses the trainer options: {error}") from error


def as_list(value: Any) -> list[Any]:
    return (
        list(value) if isinstance(value, list | tuple) else [] if value is None or isinstance(value, bool) else [value]
    )


@contextmanager
def compute_settings(threads: int | None, processes: int = 1) -> Iterator[None]:
    """torch counts the host's cores, which in a container can be many times what it may use."""
    before, tf32 = torch.get_num_threads(), torch.backends.cudnn.allow_tf32
    fair = before if "OMP_NUM_THREADS" in os.environ else max(1, min(before, this_machine().cores // processes))
    torch.set_num_threads(threads or fair)
    torch.backends.cudnn.allow_tf32 = False  # or "32-true" would keep ten bits on an A100
    try:
        yield
    finally:
        torch.set_num_threads(before)
        torch.backends.cudnn.allow_tf32 = tf32


@contextmanager
def explained_failures(data: StockDataModule) -> Iterator[None]:
    """Around a call of the trainer, which turns Ctrl-C into exit status 1 and then ignores it for good."""
    handlers = {
        number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, slurm.TIME_LIMIT) if number
    }
    try:
        yield
    except SystemExit as error:
        raise error.__context__ if isinstance(error.__context__, KeyboardInterrupt) else error from None
    except (MisconfigurationException, ValueError, RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            if "lightning" in Path(traceback.extract_tb(error.__traceback__)[-1].filename).parts:
                raise UserError(f"Lightning refuses the trainer options: {error}") from error
            raise
        raise UserError(f"Out of memory. {memory_advice(data.sequences_in_hand)}") from error
    finally:
        for number, handler in handlers.items():
            if signal.getsignal(number) != handler:
                signal.signal(number, handler)


def memory_advice(sequences: int | None) -> str:
    """`sequences` were in the pass that failed; None if none had begun."""
    if sequences and sequences > 1:
        return (
            f"A pass had {sequences:,} sequences. Set --data.micro_batch_size={sequences // 2}; it changes only speed."
        )
    smaller = "--model.hidden_size, --model.num_layers" + (
        ", --data.look_back or --data.labels_per_sequence" if sequences else ""
    )
    return f"No smaller micro-batch would help. Free the memory that other programs hold, or lower {smaller}."


def is_out_of_memory(error: BaseException) -> bool:
    words = ("out of memory", "can't allocate memory", "not enough memory", "ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(word in str(error) for word in words)
