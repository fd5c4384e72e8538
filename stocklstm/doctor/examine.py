"""`stocklstm doctor`: answer by experiment why training is slow on this machine."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from stocklstm import console
from stocklstm.config.commands import DoctorOptions
from stocklstm.config.files import config_text
from stocklstm.config.settings import Settings
from stocklstm.data.module import StockDataModule
from stocklstm.data.windows.panel import load_panel
from stocklstm.doctor.diagnosis import Diagnosis
from stocklstm.doctor.display import save_chart, show_diagnosis
from stocklstm.doctor.experiments import NO_CHANGE, Experiment, plan_experiments
from stocklstm.doctor.findings import Finding, ranked_findings
from stocklstm.doctor.measurements import Measurements, Outcome
from stocklstm.doctor.setup_checks import read_speed, setup_checks
from stocklstm.doctor.stopwatch import matmul_flops
from stocklstm.doctor.trials import ROUNDS, Bench
from stocklstm.doctor.tuning import confirm, with_winners
from stocklstm.doctor.variants import Speed, Variant
from stocklstm.errors import OutOfMemory, UserError
from stocklstm.hardware.devices import gpu_problem
from stocklstm.hardware.machine import compute_settings, this_machine
from stocklstm.model.module import StockLSTM
from stocklstm.storage import write_json, write_text
from stocklstm.timing.step_timer import StepTimer
from stocklstm.timing.verdict import verdict
from stocklstm.training import assembly
from stocklstm.training.advice import advice_for
from stocklstm.training.assembly import Placement
from stocklstm.training.log_filters import quiet_libraries

LEAST_SECONDS = 8  # with a lower --seconds the trials are shorter, but may take this long to set up
# How --seconds is divided. What is left over goes to the set-up and the warm-up of the trials.
_TRIALS_SHARE = 0.5
_CONFIRMING_SHARE = 0.15
_PHASES_SHARE = 1 / 20
_DISK_SHARE = 1 / 30
_MATMUL_SHARE = 1 / 30
_LOADER_SHARE = 1 / 60

_UNUSED_BY_TRIALS = ("devices", "scoring", "val_stride", "log_every_n_steps")


def examine(settings: Settings) -> None:
    options = settings.own_options(DoctorOptions)
    folder = Path(options.output) if options.output else settings.root / "doctor" / settings.name
    with quiet_libraries(), compute_settings(settings.run.threads):
        diagnosis = _diagnose(settings, options.seconds)
    write_json(folder / "doctor.json", diagnosis.as_json())
    save_chart(diagnosis, folder / "doctor.png")
    write_text(folder / "fast.yaml", _fast_config(diagnosis))
    show_diagnosis(diagnosis, folder)


def _diagnose(settings: Settings, seconds: float) -> Diagnosis:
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
    base = _users_variant(settings, data, model, placement)
    bench = Bench(data, settings, model.objective)
    measured, timing = _measure(bench, base, model, seconds)
    findings = ranked_findings(measured)
    return Diagnosis(
        placement=placement,
        table=data.samples.table,
        compared_settings=_compared_settings(settings, base),
        measured=measured,
        step_share=timing["step_share"],
        verdict=_verdict(findings, timing, advice_for(data, accelerator)),
        findings=findings,
    )


def _users_variant(settings: Settings, data: StockDataModule, model: StockLSTM, placement: Placement) -> Variant:
    """What `fit` would run with these settings."""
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
    """Also gives the timing of the config's phases. The experiments come last, and get the time that is left."""
    experiments = [Experiment(NO_CHANGE, base), *plan_experiments(base, bench.data, model, this_machine())]
    _get_ready(bench, experiments)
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
    tuning = confirm(bench, base, with_winners(base, experiments, speeds), 2 * trial_seconds, deadline)

    batch = next(bench.batches(base))
    flops_per_sample = model.batch_flops(batch) / max(1, batch.num_samples)
    measured = Measurements(
        outcomes=[_outcome(bench, each, speeds, base) for each in experiments if speeds[each.variant].is_known],
        tuning=tuning,
        checks=setup_checks(this_machine(), base.threads, panel_bytes, disk_speed),
        flops_per_second=speeds[base].rate * flops_per_sample,
        matmul_flops_per_second=matmul_speed,
        loader_samples_per_second=loader_speed,
        disk_bytes_per_second=disk_speed,
        not_measured=[each for each in experiments if not speeds[each.variant].is_known],
    )
    return measured, timing


def _get_ready(bench: Bench, experiments: Sequence[Experiment]) -> None:
    """Do now what is done only once on a machine, or it would use up the first trials' time."""
    for experiment in experiments:
        load_panel(bench.data.samples.table, bench.data.samples.fitted.scaler, experiment.variant.placement.dtype)
    if any(experiment.variant.kernel == "fused" for experiment in experiments):
        assembly.compile_fused_kernel()


def _outcome(bench: Bench, experiment: Experiment, speeds: Mapping[Variant, Speed], base: Variant) -> Outcome:
    speed = speeds[experiment.variant]
    return Outcome(
        experiment,
        speed=speed,
        against_config=speed.against(speeds[base]),
        micro_batches=bench.micro_batches(experiment.variant),
        training_labels=bench.data.samples.counts["train"],
        labels_in_step=bench.labels_in_step(experiment.variant),
    )


def _micro_batch_that_fits(base: Variant, experiments: Sequence[Experiment], speeds: Mapping[Variant, Speed]) -> int:
    """The largest that ran. If none did, it guesses half of the smallest that was tried."""
    tried = [each.variant for each in experiments if each.varies == "micro_batch_size"]
    fitting = [variant.micro_batch_size for variant in tried if speeds[variant].rate]
    return max(fitting, default=max(1, base.sequences_in_micro_batch // 8))


def _time_phases(bench: Bench, base: Variant, seconds: float) -> tuple[dict[str, Any], Speed]:
    """A StepTimer's summary of one trial, without its set-up, which says nothing about a real run's; and its speed.

    It has no deadline, since there would be nothing to report without it.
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


def _verdict(findings: Sequence[Finding], timing: Mapping[str, Any], advice: Mapping[str, str]) -> dict[str, Any]:
    """An experiment is better evidence than the timer's shares, so those decide only if no experiment does."""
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


def _fast_config(diagnosis: Diagnosis) -> str:
    changes = diagnosis.measured.tuning.changes
    note = f"From `stocklstm doctor`, for {diagnosis.device_name}. Stack it after your config with a second --config."
    if not changes:
        note += "\nNothing beat the config."
    return config_text(changes, note)
