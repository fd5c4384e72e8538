"""Which settings to try, and what their results mean."""

from dataclasses import dataclass, replace
from typing import Any

from stocklstm import console
from stocklstm.config.options import DataOptions
from stocklstm.doctor.trials import Bench, Result, Setting
from stocklstm.hardware.devices import choose_precision, gpu_problem
from stocklstm.hardware.machine import Machine
from stocklstm.model.module import StockLSTM
from stocklstm.training.assembly import Placement, sequences_in_micro_batch

ROUNDS = 5
NEAR_BEST = 0.9
FEWEST_UPDATES = 40  # in an epoch, as in v100.yaml. A batch that leaves fewer is fast, and learns little.
SHARED_LABELS = DataOptions.labels_per_sequence
# The config key of each setting that changes only speed.
SPEED_KEYS = {
    "accelerator": "trainer.accelerator",
    "precision": "trainer.precision",
    "layout": "model.layout",
    "kernel": "model.kernel",
    "micro_batch_size": "data.micro_batch_size",
    "threads": "threads",
}


@dataclass(frozen=True)
class Experiment:
    varies: str  # a field of Setting
    setting: Setting

    @property
    def value(self) -> Any:
        return getattr(self.setting, self.varies)


def plan_experiments(base: Setting, bench: Bench, machine: Machine, model: StockLSTM) -> list[Experiment]:
    data, on_gpu = bench.data, base.accelerator == "cuda"
    k, labels = data.labels_per_sequence, data.samples.counts["train"]
    sequences = -(-base.batch_size // k)
    current = min(base.micro_batch_size, sequences)
    micro_sizes = {max(1, current // 4), max(1, current // 2)}
    micro_sizes |= {current * factor for factor in (2, 4) if current * factor // 2 < sequences}
    sizes = [k * count for count in (8, 32, 128, 512, 2048, *((8192, 32768, 131072) if on_gpu else ()))]
    mixed = choose_precision("16-mixed", base.accelerator, machine, data.fits_fp16).value
    values: dict[str, list[Any]] = {
        "preallocated": [True],
        "batch_size": [size for size in sizes if size <= labels],
        "micro_batch_size": sorted(micro_sizes),
        "precision": sorted({"32-true", mixed}),
        "kernel": ["fused", "torch"] if _can_fuse(base, model) else [],
        "layout": ["dense", "packed"] if base.kernel == "torch" else [],
        "threads": [] if on_gpu else sorted({max(1, machine.cores // 2), machine.cores}),
    }
    experiments = [Experiment(name, replace(base, **{name: value})) for name in values for value in values[name]]
    if k == 1 and data.options.look_back > 1:
        # With shared windows a small batch would hold only a sequence or two, so raise it towards the default size.
        usual = min(base.batch_size * SHARED_LABELS, DataOptions.batch_size, labels // FEWEST_UPDATES)
        size = max(base.batch_size, usual)
        shared = min(SHARED_LABELS, size)
        micro = Placement(base.accelerator, base.precision).micro_batch_size(data, model, shared)
        setting = replace(base, labels_per_sequence=shared, batch_size=size, micro_batch_size=micro)
        experiments.append(Experiment("labels_per_sequence", setting))
    if machine.gpu and not gpu_problem(machine):
        other = "cpu" if on_gpu else "cuda"
        precision = choose_precision(None, other, machine, data.fits_fp16).value
        micro = Placement(other, precision).micro_batch_size(data, model, k)
        setting = replace(base, accelerator=other, precision=precision, micro_batch_size=micro)
        experiments.append(Experiment("accelerator", setting))
    experiments = [
        each if each.varies == "kernel" else replace(each, setting=with_kernel(each.setting, model))
        for each in experiments
    ]
    return [experiment for experiment in experiments if experiment.setting != base]


def with_kernel(setting: Setting, model: StockLSTM) -> Setting:
    """The setting, with the kernel that `fit` would choose for it."""
    sequences = sequences_in_micro_batch(setting.batch_size, setting.labels_per_sequence, setting.micro_batch_size)
    return replace(setting, kernel=Placement(setting.accelerator, setting.precision).kernel(model, sequences).name)


def _can_fuse(base: Setting, model: StockLSTM) -> bool:
    fused = StockLSTM(**{**model.hparams, "kernel": "fused"})
    return Placement(base.accelerator, base.precision).kernel(fused, 1).name == "fused"


def run_rounds(bench: Bench, settings: list[Setting], seconds: float, description: str) -> dict[Setting, Result]:
    """Interleaved, so that a machine whose speed drifts treats all settings alike."""
    results = {setting: Result() for setting in settings}
    with console.progress(description, ROUNDS * len(results), " trials", unit_scale=False) as bar:
        for round_number in range(ROUNDS):
            for setting in list(results)[:: -1 if round_number % 2 else 1]:
                bench.measure(setting, seconds, results[setting])
                bar.update()
    return results


def winners(base: Setting, experiments: list[Experiment], results: dict[Setting, Result]) -> Setting:
    """The base with each speed setting that clearly beat it."""
    slowest_first = sorted(experiments, key=lambda experiment: results[experiment.setting].rate)
    better = [e for e in slowest_first if e.varies in SPEED_KEYS and is_faster(results[e.setting], results[base])]
    moved = [experiment.setting for experiment in better if experiment.varies == "accelerator"]
    # Another precision or micro-batch can bring another kernel with it, so build on the fastest setting as it ran.
    fastest = better[-1].setting if better else base
    # If another device wins, take only that change: the other experiments ran on the old device.
    return moved[0] if moved else replace(fastest, **{experiment.varies: experiment.value for experiment in better})


def is_faster(result: Result, base: Result) -> bool:
    ratio, tie = result.against(base)
    return ratio > 1 and not tie


def enough_batch(ratios: dict[int, float]) -> int:
    """The smallest batch size that is nearly as fast as the best. `ratios` maps each size to its relative speed."""
    return min(size for size, ratio in ratios.items() if ratio >= NEAR_BEST * max(ratios.values()))
