"""Choose the doctor's experiments. Each changes one thing in the way that the user's settings would train."""

from dataclasses import dataclass, replace
from typing import Any

from stocklstm.config.options import DataOptions
from stocklstm.data.module import StockDataModule
from stocklstm.data.windows.plan import divide_up
from stocklstm.hardware.devices import choose_precision, gpu_problem
from stocklstm.hardware.machine import Machine
from stocklstm.model.module import StockLSTM
from stocklstm.training.assembly import Placement, sequences_in_micro_batch

NO_CHANGE = "config"  # what `Experiment.varies` says of the user's own variant
FEWEST_UPDATES = 40  # in an epoch, as in v100.yaml. A batch that leaves fewer is fast, and learns little.
# The batch sizes to try, in sequences.
_CPU_BATCHES = (8, 32, 128, 512, 2048)
_GPU_BATCHES = (*_CPU_BATCHES, 8192, 32768, 131072)


@dataclass(frozen=True)
class Variant:
    """One way to run the training: all that an experiment may change. The rest is as the user's settings say."""

    accelerator: str
    precision: str
    layout: str
    batch_size: int
    micro_batch_size: int
    threads: int
    kernel: str = "torch"
    labels_per_sequence: int = 1
    preallocated: bool = False  # a few batches are made once and reused, so that input costs nothing
    cuda_graph: bool = False

    @property
    def placement(self) -> Placement:
        return Placement(self.accelerator, self.precision)

    @property
    def sequences_in_micro_batch(self) -> int:
        """The sequences that are computed at once: `micro_batch_size`, or fewer if the whole batch has fewer."""
        return sequences_in_micro_batch(self.batch_size, self.labels_per_sequence, self.micro_batch_size)

    def with_kernel_for(self, model: StockLSTM) -> "Variant":
        """Return this variant with the kernel that `fit` would choose."""
        kernel = self.placement.kernel(model, self.sequences_in_micro_batch)
        return replace(self, kernel=kernel.name)


@dataclass(frozen=True)
class Experiment:
    """A variant to time, and the one thing in which it differs from the user's."""

    varies: str  # a field of Variant, or NO_CHANGE
    variant: Variant

    @property
    def value(self) -> Any:
        return None if self.varies == NO_CHANGE else getattr(self.variant, self.varies)

    @property
    def name(self) -> str:
        if self.varies == NO_CHANGE:
            return f"your config ({self.variant.kernel} kernel)"
        if self.varies == "preallocated":
            return "preallocated batches"
        return f"{self.varies} {self.value}"


def plan_experiments(base: Variant, data: StockDataModule, model: StockLSTM, machine: Machine) -> list[Experiment]:
    """Return the experiments to run. Those that most often gain come first, in case time runs out."""
    experiments = []
    if base.labels_per_sequence == 1 and data.options.look_back > 1:
        experiments.append(Experiment("labels_per_sequence", _with_shared_windows(base, data, model)))
    if machine.gpu and not gpu_problem(machine):
        experiments.append(Experiment("accelerator", _on_other_device(base, data, model, machine)))
    for name, values in _values_to_try(base, data, model, machine).items():
        experiments += [Experiment(name, replace(base, **{name: value})) for value in values]
    experiments = [_as_fit_would_run(experiment, model) for experiment in experiments]
    return [experiment for experiment in experiments if experiment.variant != base]


def _values_to_try(base: Variant, data: StockDataModule, model: StockLSTM, machine: Machine) -> dict[str, list[Any]]:
    """Return the values to try, by the field of `Variant` that takes them."""
    mixed_precision = choose_precision("16-mixed", base.accelerator, machine, data.fits_fp16).value
    half_of_cores = max(1, machine.cores // 2)
    return {
        "preallocated": [True],
        "batch_size": _batch_sizes(base, data.samples.counts["train"]),
        "precision": sorted({"32-true", mixed_precision}),
        "kernel": ["fused", "torch"] if _can_fuse(base, model) else [],
        "micro_batch_size": [] if model.objective.is_for_portfolio else _micro_batch_sizes(base),
        "layout": ["dense", "packed"] if base.kernel == "torch" and model.hparams["network"] == "lstm" else [],
        "threads": [] if base.accelerator == "cuda" else sorted({half_of_cores, machine.cores}),
    }


def _batch_sizes(base: Variant, training_labels: int) -> list[int]:
    sequence_counts = _GPU_BATCHES if base.accelerator == "cuda" else _CPU_BATCHES
    sizes = [count * base.labels_per_sequence for count in sequence_counts]
    return [size for size in sizes if size <= training_labels]


def _micro_batch_sizes(base: Variant) -> list[int]:
    current = base.sequences_in_micro_batch
    sequences_in_step = divide_up(base.batch_size, base.labels_per_sequence)
    smaller = {max(1, current // 4), max(1, current // 2)}
    # If half of a size already holds the whole step, that size would run just as its half does.
    larger = {size for size in (2 * current, 4 * current) if size // 2 < sequences_in_step}
    return sorted(smaller | larger)


def _can_fuse(base: Variant, model: StockLSTM) -> bool:
    arguments: dict[str, Any] = {**model.hparams, "kernel": "fused"}
    return base.placement.kernel(StockLSTM(**arguments), sequences=1).name == "fused"


def _with_shared_windows(base: Variant, data: StockDataModule, model: StockLSTM) -> Variant:
    """Return the base with shared windows.

    A small batch would then hold only a sequence or two, so it is raised towards the default.
    """
    with_as_many_sequences = base.batch_size * DataOptions.labels_per_sequence
    with_enough_updates = data.samples.counts["train"] // FEWEST_UPDATES
    raised = min(with_as_many_sequences, with_enough_updates, DataOptions.batch_size)
    batch_size = max(base.batch_size, raised)
    labels_per_sequence = min(DataOptions.labels_per_sequence, batch_size)
    return replace(
        base,
        labels_per_sequence=labels_per_sequence,
        batch_size=batch_size,
        micro_batch_size=base.placement.micro_batch_size(data, model, labels_per_sequence),
    )


def _on_other_device(base: Variant, data: StockDataModule, model: StockLSTM, machine: Machine) -> Variant:
    """Return the base on the other device, with the precision and micro-batch size that `fit` would choose there."""
    accelerator = "cpu" if base.accelerator == "cuda" else "cuda"
    precision = choose_precision(None, accelerator, machine, data.fits_fp16).value
    micro_batch_size = Placement(accelerator, precision).micro_batch_size(data, model, base.labels_per_sequence)
    return replace(base, accelerator=accelerator, precision=precision, micro_batch_size=micro_batch_size)


def _as_fit_would_run(experiment: Experiment, model: StockLSTM) -> Experiment:
    """Give an experiment the kernel that `fit` would choose, which depends on the size, precision and device."""
    if experiment.varies == "kernel":
        return experiment
    return replace(experiment, variant=experiment.variant.with_kernel_for(model))
