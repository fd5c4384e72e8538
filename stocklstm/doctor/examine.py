"""`stocklstm doctor`: answer by experiment why training is slow on this machine."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from stocklstm.common import console, inputs
from stocklstm.common.errors import OutOfMemory, UserError
from stocklstm.common.storage import stamp
from stocklstm.config.commands import DoctorOptions
from stocklstm.config.settings import Settings
from stocklstm.data.module import StockDataModule
from stocklstm.data.windows.panel import load_panel
from stocklstm.doctor.diagnosis import save_diagnosis, show_diagnosis
from stocklstm.doctor.experiments import NO_CHANGE, Experiment, Variant, plan_experiments
from stocklstm.doctor.findings import Finding, ranked_findings
from stocklstm.doctor.graph_trial import try_graph_apart
from stocklstm.doctor.measurements import Measurements, Outcome, Speed, Tuning
from stocklstm.doctor.setup_checks import OtherPrograms, read_speed, setup_checks
from stocklstm.doctor.timed_training import ROUNDS, Bench, matmul_flops
from stocklstm.hardware.devices import gpu_problem
from stocklstm.hardware.machine import compute_settings, this_machine
from stocklstm.model.module import StockLSTM
from stocklstm.timing.step_timer import StepTimer
from stocklstm.timing.verdict import verdict
from stocklstm.training import assembly
from stocklstm.training.assembly import Placement
from stocklstm.training.failures import quiet_libraries
from stocklstm.training.messages import advice_for

LEAST_SECONDS = 8  # with a lower --seconds the trials are shorter, but may take this long to set up
# How --seconds is divided. What is left over goes to the set-up and the warm-up of the trials.
_TRIALS_SHARE = 0.5
_CONFIRMING_SHARE = 0.15
_PHASES_SHARE = 1 / 20
_DISK_SHARE = 1 / 30
_MATMUL_SHARE = 1 / 30
_LOADER_SHARE = 1 / 60
_GRAPH_SHARE = 1 / 6  # on top of the rest

_UNUSED_BY_TRIALS = ("devices", "scoring", "val_stride", "log_every_n_steps")

# The fields of Variant that change only speed, each with its config key.
_SPEED_KEYS = {
    "accelerator": "trainer.accelerator",
    "precision": "trainer.precision",
    "layout": "model.layout",
    "kernel": "model.kernel",
    "micro_batch_size": "data.micro_batch_size",
    "threads": "threads",
}


def examine(settings: Settings) -> None:
    options = settings.own_options(DoctorOptions)
    folder = Path(options.output) if options.output else settings.root / "doctor" / settings.name
    inputs.declare_outputs([folder / name for name in ("doctor.json", "doctor.png", "fast.yaml")])
    with quiet_libraries(), compute_settings(settings.run.threads):
        result, measured = _diagnose(settings, options.seconds)
    save_diagnosis(folder, result, measured)
    show_diagnosis(folder, result, measured)


def _diagnose(settings: Settings, seconds: float) -> tuple[dict[str, Any], Measurements]:
    """Run the experiments, and return the content of doctor.json with the measurements that it rests on."""
    # `fit` may refuse a GPU that torch cannot use. The doctor measures the CPU, and reports the GPU as a finding.
    accelerator = "cpu" if gpu_problem(this_machine()) else assembly.accelerator_for(settings)
    data = assembly.load_data(settings)
    data.samples.require_for_training()
    placement = assembly.placement_for(settings, accelerator, data)
    if data.options.path is None:
        console.say("Measuring on the built-in SYNTHETIC sample. Pass --data.path=FILE for your own data.")
    if placement.index:
        raise UserError("`stocklstm doctor` measures the first GPU. Choose another with CUDA_VISIBLE_DEVICES.")

    model = assembly.make_model(settings, data)
    base = users_variant(settings, data, model, placement)
    graph = None
    if accelerator == "cuda":  # first, while this process holds none of the GPU's memory
        console.say("Trying a CUDA graph, in a process of its own.")
        graph = try_graph_apart(settings, base, _GRAPH_SHARE * seconds)
    measured, timing = _measure(Bench(data, settings, model.objective, base), base, model, seconds)
    measured = replace(measured, graph=graph)
    findings = ranked_findings(measured)
    table = data.samples.table
    # Users' programs read these keys, so none may be renamed or dropped.
    result = {
        **stamp("doctor"),
        **placement.facts(),
        "settings": _compared_settings(settings, base),
        "kernel": base.kernel,
        "data": {
            "source": table.source,
            "synthetic": table.synthetic,
            "rows": table.rows,
            "fingerprint": table.fingerprint,
        },
        "samples_per_second": measured.of_config.speed.rate,
        "experiments": [_outcome_as_json(outcome) for outcome in measured.outcomes],
        "enough_batch_size": measured.enough_batch.batch_size,
        "faster_settings": measured.tuning.changes,
        "speedup": measured.tuning.speedup,
        "step_share": timing["step_share"],
        "verdict": _verdict(findings, timing, advice_for(data, accelerator)),
        "checks": [asdict(check) for check in measured.checks],
        "flops_per_second": measured.flops_per_second,
        "matmul_flops_per_second": measured.matmul_flops_per_second,
        "loader_samples_per_second": measured.loader_samples_per_second,
        "disk_bytes_per_second": measured.disk_bytes_per_second,
        "findings": [asdict(finding) for finding in findings],
        "not_measured": [{"varies": each.varies, "value": each.value} for each in measured.not_measured],
        "cuda_graph": asdict(graph) if graph else None,
    }
    return result, measured


def users_variant(settings: Settings, data: StockDataModule, model: StockLSTM, placement: Placement) -> Variant:
    """Return the variant that `fit` would run with these settings."""
    variant = Variant(
        accelerator=placement.accelerator,
        precision=placement.precision,
        layout=settings.model.layout,
        batch_size=data.batch_size,
        micro_batch_size=placement.micro_batch_size(data, model, data.labels_per_sequence),
        threads=torch.get_num_threads(),
        labels_per_sequence=data.labels_per_sequence,
    )
    return variant.with_kernel_for(model)


def _measure(bench: Bench, base: Variant, model: StockLSTM, seconds: float) -> tuple[Measurements, dict[str, Any]]:
    """Return the measurements, and the timing of the config's phases. The experiments get the time that is left."""
    experiments = [Experiment(NO_CHANGE, base), *plan_experiments(base, bench.data, model, this_machine())]
    _get_ready(bench, base, experiments)
    other_programs = OtherPrograms()
    deadline = time.perf_counter() + max(seconds, LEAST_SECONDS)

    table = bench.data.samples.table
    panel_bytes = table.rows * bench.data.num_features * base.placement.dtype.itemsize
    disk_speed = read_speed(table.parquet, _DISK_SHARE * seconds)
    matmul_speed = matmul_flops(base.accelerator, base.precision, _MATMUL_SHARE * seconds)
    loader_speed = bench.loader_rate(base, _LOADER_SHARE * seconds)
    timing, first_speed = _time_phases(bench, base, _PHASES_SHARE * seconds)

    trial_seconds = _TRIALS_SHARE * seconds / (ROUNDS * len(experiments))
    confirming_from = deadline - _CONFIRMING_SHARE * max(seconds, LEAST_SECONDS)
    speeds = bench.run_rounds([each.variant for each in experiments], trial_seconds, confirming_from, "Experiments")
    if not speeds[base].is_known:
        speeds[base] = first_speed
    if speeds[base].out_of_memory:
        size = _micro_batch_that_fits(base, experiments, speeds)
        raise OutOfMemory(f"The config runs out of memory. Set --data.micro_batch_size={size}.")
    load = other_programs.check(base.threads)
    # On busy cores fewer threads win, which would slow every later run.
    trusted = [each for each in experiments if not (load.problem and each.varies == "threads")]
    tuning = _confirm(bench, base, with_winners(base, trusted, speeds), 2 * trial_seconds, deadline)

    batch = next(bench.batches(base))
    flops_per_sample = model.batch_flops(batch) / max(1, batch.num_samples)
    measured = Measurements(
        outcomes=[_outcome(bench, each, speeds, base) for each in experiments if speeds[each.variant].is_known],
        tuning=tuning,
        checks=[*setup_checks(this_machine(), base.threads, panel_bytes, disk_speed), load],
        flops_per_second=speeds[base].rate * flops_per_sample,
        matmul_flops_per_second=matmul_speed,
        loader_samples_per_second=loader_speed,
        disk_bytes_per_second=disk_speed,
        not_measured=[each for each in experiments if not speeds[each.variant].is_known],
    )
    return measured, timing


def _get_ready(bench: Bench, base: Variant, experiments: Sequence[Experiment]) -> None:
    """Build the panel and compile the kernel before any trial is timed."""
    load_panel(bench.data.samples.table, bench.data.samples.fitted.scaler, base.placement.dtype)
    if any(experiment.variant.kernel == "fused" for experiment in experiments):
        assembly.compile_fused_kernel()


def _time_phases(bench: Bench, base: Variant, seconds: float) -> tuple[dict[str, Any], Speed]:
    """Return a StepTimer's summary of one trial, and the trial's speed.

    The summary leaves out the set-up, which says nothing about a real run's. The trial has no deadline, since there
    would be nothing to report without it.
    """
    timer = StepTimer(report=False)
    try:
        stopwatch = bench.train(base, seconds, callbacks=[timer])
        speed = Speed().with_round(stopwatch.rate, stopwatch.memory_bytes)
    except OutOfMemory:  # the experiments go on, to find a size that fits
        speed = Speed(out_of_memory=True)
    timing = timer.summary()
    wall_seconds = timing["wall_seconds"]
    without_setup = wall_seconds | {"total": wall_seconds["train"], "setup": 0.0}
    return timing | {"wall_seconds": without_setup}, speed


def _micro_batch_that_fits(base: Variant, experiments: Sequence[Experiment], speeds: Mapping[Variant, Speed]) -> int:
    """Return the largest micro-batch size that ran. If none did, guess half of the smallest that was tried."""
    tried = [each.variant for each in experiments if each.varies == "micro_batch_size"]
    fitting = [variant.micro_batch_size for variant in tried if speeds[variant].rate]
    return max(fitting, default=max(1, base.sequences_in_micro_batch // 8))


def with_winners(base: Variant, experiments: Sequence[Experiment], speeds: Mapping[Variant, Speed]) -> Variant:
    """Return the base variant with every change that clearly beat it, and that affects only speed."""
    candidates = [each for each in experiments if each.varies in _SPEED_KEYS]
    winners = [each for each in candidates if speeds[each.variant].against(speeds[base]).is_faster]
    if not winners:
        return base
    # If another device wins, take only that change: the other experiments ran on the old device.
    for winner in winners:
        if winner.varies == "accelerator":
            return winner.variant
    winners.sort(key=lambda winner: speeds[winner.variant].rate)
    best_values = {winner.varies: winner.value for winner in winners}  # a faster value replaces a slower one
    # Another precision or micro-batch can bring another kernel with it, so build on the fastest variant as it ran.
    fastest = winners[-1].variant
    return replace(fastest, **best_values)


def _confirm(bench: Bench, base: Variant, best: Variant, seconds: float, deadline: float) -> Tuning:
    """Time the winning changes together against the base again, since one of many experiments may win by luck."""
    if best == base:
        return Tuning()
    speeds = bench.run_rounds([base, best], seconds, deadline, "Confirming")
    if not all(speed.is_known for speed in speeds.values()):
        return Tuning(is_complete=False)
    comparison = speeds[best].against(speeds[base])
    if not comparison.is_faster:
        return Tuning()
    changed = [name for name in _SPEED_KEYS if getattr(best, name) != getattr(base, name)]
    return Tuning({_SPEED_KEYS[name]: getattr(best, name) for name in changed}, comparison.ratio)


def _outcome(bench: Bench, experiment: Experiment, speeds: Mapping[Variant, Speed], base: Variant) -> Outcome:
    speed = speeds[experiment.variant]
    epoch = bench.epoch(experiment.variant)
    return Outcome(
        experiment,
        speed=speed,
        against_config=speed.against(speeds[base]),
        micro_batches=epoch.micro_batches,
        training_labels=bench.data.samples.counts["train"],
        labels_in_step=epoch.labels_in_step,
    )


def _verdict(findings: Sequence[Finding], timing: Mapping[str, Any], advice: Mapping[str, str]) -> dict[str, Any]:
    """Say what training is bound by. An experiment is better evidence than the timer's shares, so it comes first."""
    for finding in findings:
        if finding.topic in ("input", "overhead") and finding.speedup > 1:
            return {
                "bound_by": finding.topic,
                "evidence": finding.text,
                "advice": advice[finding.topic],
                "max_speedup": finding.speedup,
            }
    return verdict(timing, advice)


def _compared_settings(settings: Settings, base: Variant) -> dict[str, Any]:
    values = assembly.compared_settings(
        settings,
        threads=base.threads,
        batch_size=base.batch_size,
        micro_batch_size=base.micro_batch_size,
        labels_per_sequence=base.labels_per_sequence,
    )
    return {name: value for name, value in values.items() if name not in _UNUSED_BY_TRIALS}


def _outcome_as_json(outcome: Outcome) -> dict[str, Any]:
    return {
        "varies": outcome.varies,
        "value": outcome.experiment.value,
        **asdict(outcome.experiment.variant),
        "samples_per_second": outcome.speed.rate,
        "rounds": outcome.speed.rates,
        "ratio": outcome.ratio,
        "tie": outcome.against_config.is_tie,
        "step_seconds": outcome.step_seconds,
        "passes": outcome.micro_batches,
        "memory_bytes": outcome.speed.memory_bytes,
        "out_of_memory": outcome.speed.out_of_memory,
        "updates_per_epoch": outcome.updates_per_epoch,
    }
