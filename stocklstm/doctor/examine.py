"""`stocklstm doctor`: answer by experiment why training is slow on this machine."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from stocklstm import console
from stocklstm.config.commands import DoctorOptions
from stocklstm.config.files import config_text
from stocklstm.config.settings import Settings
from stocklstm.doctor import experiments as lab
from stocklstm.doctor.findings import findings
from stocklstm.doctor.results import save_chart, show_result
from stocklstm.doctor.setup_checks import read_speed, setup_checks
from stocklstm.doctor.trials import Bench, Result, Setting, matmul_flops
from stocklstm.errors import UserError
from stocklstm.hardware.devices import gpu_problem
from stocklstm.hardware.machine import compute_settings, this_machine
from stocklstm.model.module import StockLSTM
from stocklstm.storage import stamp, write_json, write_text
from stocklstm.timing.step_timer import StepTimer
from stocklstm.timing.verdict import verdict
from stocklstm.training import assembly
from stocklstm.training.advice import advice_for
from stocklstm.training.log_filters import quiet_libraries


def examine(config: Settings) -> None:
    options = config.own_options(DoctorOptions)
    folder = Path(options.output) if options.output else config.root / "doctor" / config.name
    with quiet_libraries(), compute_settings(config.run.threads):
        result = _measure(config, options.seconds)
    write_json(folder / "doctor.json", result)
    save_chart(result, folder / "doctor.png")
    note = f"From `stocklstm doctor`, for {result['device_name']}. Stack it after your config with a second --config."
    note += "" if result["faster_settings"] else "\nNothing beat the config."
    write_text(folder / "fast.yaml", config_text(result["faster_settings"], note))
    show_result(result, folder)


def _measure(config: Settings, seconds: float) -> dict[str, Any]:
    machine = this_machine()
    accelerator = "cpu" if gpu_problem(machine) else assembly.accelerator_for(config)
    data = assembly.load_data(config)
    data.samples.require_for_training()
    table, chosen = data.samples.table, assembly.placement_for(config, accelerator, data)
    if data.options.path is None:
        console.say("Measuring on the built-in SYNTHETIC sample. Pass --data.path=FILE for your own data.")
    if chosen.index:
        raise UserError("`stocklstm doctor` measures the first GPU. Choose another with CUDA_VISIBLE_DEVICES.")
    model, k = assembly.make_model(config, data), data.labels_per_sequence
    sizes = data.batch_size, chosen.micro_batch_size(data, model, k)
    base = Setting(accelerator, chosen.precision, config.model.layout, *sizes, torch.get_num_threads())
    base = lab.with_kernel(replace(base, labels_per_sequence=k), model)
    bench, advice = Bench(data, config.model.as_dict()), advice_for(data, accelerator)

    resolved = ("threads", "batch_size", "micro_batch_size", "labels_per_sequence")
    settings = assembly.compared_settings(config, **{key: getattr(base, key) for key in resolved})
    for name in ("devices", "scoring", "val_stride", "log_every_n_steps"):  # the trials do not use them
        del settings[name]
    result: dict[str, Any] = stamp("doctor") | chosen.facts() | {"settings": settings}
    result["kernel"] = base.kernel
    result["data"] = {key: getattr(table, key) for key in ("source", "synthetic", "rows", "fingerprint")}
    result |= _experiments(bench, base, model, 0.8 * seconds)
    result |= _phases(bench, base, advice, seconds / 10)

    batch, disk_speed = next(bench.batches(base)), read_speed(table.parquet)
    checks = setup_checks(machine, base.threads, table.rows * data.num_features * chosen.dtype.itemsize, disk_speed)
    result |= {
        "checks": [asdict(check) for check in checks],
        "flops_per_second": result["samples_per_second"] * model.batch_flops(batch) / max(1, batch.num_samples),
        "matmul_flops_per_second": matmul_flops(accelerator, chosen.precision, seconds / 30),
        "loader_samples_per_second": bench.loader_rate(base, seconds / 60),
        "disk_bytes_per_second": disk_speed,
    }
    ranked = findings(result)
    # An experiment is better evidence than the timer's shares.
    if shown := next((each for each in ranked if each.topic in ("input", "overhead") and each.speedup > 1), None):
        result["verdict"] |= {"bound_by": shown.topic, "evidence": shown.text}
        result["verdict"] |= {"advice": advice[shown.topic], "max_speedup": shown.speedup}
    return result | {"findings": [asdict(finding) for finding in ranked]}


def _experiments(bench: Bench, base: Setting, model: StockLSTM, seconds: float) -> dict[str, Any]:
    experiments = lab.plan_experiments(base, bench, this_machine(), model)
    each = seconds / (lab.ROUNDS * (len(experiments) + 1))
    results = lab.run_rounds(bench, [base, *(experiment.setting for experiment in experiments)], each, "Experiments")
    if results[base].out_of_memory:
        fitting = [e.value for e in experiments if e.varies == "micro_batch_size" and results[e.setting].rate]
        current = assembly.sequences_in_micro_batch(base.batch_size, base.labels_per_sequence, base.micro_batch_size)
        size = max(fitting, default=max(1, current // 8))
        raise UserError(f"The config runs out of memory. Set --data.micro_batch_size={size}.")
    faster, speedup = _confirmed(bench, base, lab.winners(base, experiments, results), 2 * each)
    by_batch = {e.value: results[e.setting].against(results[base])[0] for e in experiments if e.varies == "batch_size"}
    rows = [("config", None, base), *((e.varies, e.value, e.setting) for e in experiments)]
    labels = bench.data.samples.counts["train"]
    return {
        "samples_per_second": results[base].rate,
        "experiments": [_row(*row, results[row[2]], results[base], labels) for row in rows],
        "enough_batch_size": lab.enough_batch(by_batch | {base.batch_size: 1.0}),
        "faster_settings": faster,
        "speedup": speedup,
    }


def _phases(bench: Bench, base: Setting, advice: dict[str, str], seconds: float) -> dict[str, Any]:
    timer = StepTimer(report=False)
    bench.measure(base, seconds, Result(), [timer])
    timing = timer.summary()
    # Leave out the trial's set-up time, which says nothing about a real run's.
    timing["wall_seconds"] |= {"total": timing["wall_seconds"]["train"], "setup": 0.0}
    return {"step_share": timing["step_share"], "verdict": verdict(timing, advice)}


def _confirmed(bench: Bench, base: Setting, best: Setting, seconds: float) -> tuple[dict[str, Any], float]:
    """Time the winning settings together against the base again, since one of many experiments may win by luck."""
    if best != base:
        again = lab.run_rounds(bench, [base, best], seconds, "Confirming")
        if lab.is_faster(again[best], again[base]):
            names = [name for name in lab.SPEED_KEYS if getattr(best, name) != getattr(base, name)]
            changed = {lab.SPEED_KEYS[name]: getattr(best, name) for name in names}
            return changed, again[best].against(again[base])[0]
    return {}, 1.0


def _row(varies: str, value: Any, setting: Setting, result: Result, base: Result, labels: int) -> dict[str, Any]:
    ratio, tie = result.against(base)
    return {
        "varies": varies,
        "value": value,
        **asdict(setting),
        "samples_per_second": result.rate,
        "rounds": result.rates,
        "ratio": ratio,
        "tie": tie,
        "step_seconds": min(setting.batch_size, labels) / result.rate if result.rate else None,
        "passes": result.micro_batches,
        "memory_bytes": result.memory_bytes,
        "out_of_memory": result.out_of_memory,
        "updates_per_epoch": -(-labels // setting.batch_size),
    }
