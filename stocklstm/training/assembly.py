"""Make the data module, the model and the Trainer from settings: the steps that training and scoring share."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.config.options import OPTIONS
from stocklstm.config.settings import Settings
from stocklstm.data.module import StockDataModule
from stocklstm.data.windows.samples import Samples
from stocklstm.hardware import slurm
from stocklstm.hardware.devices import choose_accelerator, choose_precision, count_devices, gpu_index
from stocklstm.hardware.machine import Machine, this_machine, with_gpu
from stocklstm.hardware.memory import input_dtype, usable_gpu_bytes
from stocklstm.model.kernel.choice import Kernel
from stocklstm.model.module import StockLSTM
from stocklstm.runs.checkpoints import StoredCheckpoint


@dataclass(frozen=True)
class Placement:
    """The device and the precision that a model runs in."""

    accelerator: str
    precision: str
    index: int = 0  # of this process's GPU

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", self.index) if self.accelerator == "cuda" else torch.device(self.accelerator)

    @property
    def dtype(self) -> torch.dtype:
        return input_dtype(self.precision, self.accelerator)

    def micro_batch_size(
        self, data: StockDataModule, model: StockLSTM, labels_per_sequence: int, scoring: bool = False
    ) -> int:
        """Return the micro-batch size on this device, for callers that have no Trainer yet."""
        gpu_bytes = usable_gpu_bytes(self.device) if self.accelerator == "cuda" else None
        return data.micro_batch_size_for(labels_per_sequence, model.state_width, self.dtype, gpu_bytes, scoring)

    def kernel(self, model: StockLSTM, sequences: int) -> Kernel:
        dtype = torch.float64 if self.precision == "64-true" else self.dtype
        return model.kernel_for(self.accelerator, dtype, sequences)

    def facts(self) -> dict[str, Any]:
        """Return the device's facts, which a run's summary and a doctor's result both record for `compare`."""
        machine = with_gpu(this_machine(), self.index)
        return {
            "device": self.accelerator,
            "device_name": machine.gpu.name if self.accelerator == "cuda" and machine.gpu else machine.cpu,
            "precision": self.precision,
            "machine": machine.as_dict(),
        }


def accelerator_for(settings: Settings) -> str:
    """Choose the accelerator, and refuse a number of devices that the machine or the Slurm job does not give."""
    choice = choose_accelerator(settings.trainer.accelerator, _machine(settings), on_sample=settings.data.path is None)
    if choice.note:
        console.say(choice.note)
    devices = count_devices(settings.trainer.devices, choice.value, this_machine())
    if settings.command == "fit":
        slurm.check_tasks(devices, settings.trainer.num_nodes)
    else:
        slurm.require_one_task(settings.command)
    return choice.value


def placement_for(settings: Settings, accelerator: str, data: StockDataModule, local_rank: int = 0) -> Placement:
    choice = choose_precision(settings.trainer.precision, accelerator, _machine(settings), data.fits_fp16)
    if choice.note:
        console.warn(choice.note)
    index = gpu_index(settings.trainer.devices, local_rank) if accelerator == "cuda" else 0
    return Placement(accelerator, choice.value, index)


def _machine(settings: Settings) -> Machine:
    """Return the machine with the first of the GPUs asked for. All ranks go by that one, so that they choose alike."""
    return with_gpu(this_machine(), gpu_index(settings.trainer.devices))


def load_data(
    settings: Settings, saved: StoredCheckpoint | None = None, samples: Samples | None = None
) -> StockDataModule:
    """Make the data module and load it, which converts the file unless the cache has it."""
    data = StockDataModule(**settings.data.with_absolute_paths().as_dict())
    if saved:
        data.use_fitted_state(saved.data)
    data.load(samples)
    return data


def make_model(settings: Settings, data: StockDataModule, weights: StoredCheckpoint | None = None) -> StockLSTM:
    model = StockLSTM(**settings.model.as_dict(), **data.model_arguments())
    if weights:
        load_weights(model, weights)
    return model


def load_weights(model: StockLSTM, saved: StoredCheckpoint) -> None:
    try:
        model.load_state_dict(saved.content["state_dict"])
    except (RuntimeError, TypeError) as error:
        raise UserError(f"{saved.path}: its weights do not fit its own options. Use another checkpoint.") from error


def prepare_kernel(model: StockLSTM, placement: Placement, sequences: int) -> Kernel:
    """Choose the kernel for this micro-batch size. Compile it now, while Ctrl-C still takes effect at once."""
    model.micro_batch_size = sequences
    kernel = placement.kernel(model, sequences)
    if kernel.name == "fused":
        compile_fused_kernel()
    elif model.hparams["kernel"] == "fused":
        console.warn(f"Using torch's LSTM in place of model.kernel=fused: {kernel.reason}.")
    return kernel


def compile_fused_kernel() -> None:
    # Imported here, so that a run on a GPU never loads Numba.
    from stocklstm.model.kernel.compiling import compiled

    compiled()


def sequences_in_micro_batch(batch_size: int, labels_per_sequence: int, micro_batch_size: int, ranks: int = 1) -> int:
    sequences_in_step = math.ceil(batch_size / (labels_per_sequence * ranks))
    return min(micro_batch_size, sequences_in_step)


def make_trainer(arguments: dict[str, Any], placement: Placement, **ours: Any) -> Trainer:
    """Make a Trainer from the user's `arguments`, which `ours` override."""
    fixed: dict[str, Any] = {
        "accelerator": placement.accelerator,
        "precision": placement.precision,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    options = arguments | fixed | ours
    plugins = as_list(options.get("plugins"))
    if not torch.distributed.is_initialized() and not any(isinstance(each, ClusterEnvironment) for each in plugins):
        options["plugins"] = [*plugins, LightningEnvironment()]  # one process, whatever Slurm's variables say
    try:
        return Trainer(**options)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(f"Lightning refuses the trainer options: {error}") from error


def as_list(value: Any) -> list[Any]:
    """Return Lightning's argument as a list.

    It takes one callback, logger or plugin, a list of them, None or a bool.
    """
    if value is None or isinstance(value, bool):
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def compared_settings(settings: Settings, **resolved: Any) -> dict[str, Any]:
    """Return each option that affects speed, resolved, for `compare`. The kernel and the precision are stored apart."""
    given = {key.rpartition(".")[2]: settings[key] for key, declared in OPTIONS.items() if declared.cause_of}
    return {name: value for name, value in (given | resolved).items() if name not in ("kernel", "precision")}
