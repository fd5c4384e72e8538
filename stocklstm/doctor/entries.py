"""Read a run, a doctor's result or a timed script into the one form that `compare` works on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

import pandas as pd

from stocklstm.compat.upgrade import upgrade_doctor_result, upgrade_summary
from stocklstm.errors import UserError
from stocklstm.run_store.run import find_run
from stocklstm.storage import check_stamp, parse_json, stamp
from stocklstm.timing.ledger import RUN_PARTS, STEP_PHASES

Content = Mapping[str, Any]


@dataclass(frozen=True)
class Steps:
    """How fast the training steps ran."""

    rate: float  # samples/s
    phase_seconds: dict[str, float]  # for one sample, by the step's phases
    bound_by: str


@dataclass(frozen=True)
class WholeRun:
    phase_seconds: dict[str, float]  # by RUN_PARTS
    samples: int

    @property
    def seconds(self) -> float:
        return sum(self.phase_seconds.values())


@dataclass(frozen=True)
class Entry:
    name: str
    steps: Steps
    facts: dict[str, Any]  # hardware and settings
    whole_run: WholeRun | None = None  # a doctor's result has none
    matmul_flops: float | None = None  # only in a doctor's result
    best_loss: float | None = None  # only in a run
    curve: pd.DataFrame | None = None  # only in a run: wall_seconds and val_loss
    hot_lines: dict[str, str] = field(default_factory=dict)  # only from `watch`: each phase's costliest line


def read_entry(name: str) -> Entry:
    path = _file_of(name)
    content = parse_json(path)
    try:
        return _entry(name, content, path)
    except UserError:  # the next clause would catch it, as a ValueError
        raise
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        fix = "Copy it again, or make it anew."
        raise UserError(f"{path}: damaged or incomplete ({type(error).__name__}: {error}). {fix}") from error


def _file_of(name: str) -> Path:
    path = Path(name).expanduser()
    if not path.exists():
        raise UserError(f"{name}: no such file or folder. Give a run folder, or the folder that `doctor` wrote.")
    if not path.is_dir():
        return path
    for file in (path / "doctor.json", find_run(path).folder / "summary.json"):
        if file.exists():
            return file
    raise UserError(f"{name}: it holds no summary.json or doctor.json. Give a run folder, or one that `doctor` wrote.")


def _entry(name: str, content: Any, path: Path) -> Entry:
    is_unstamped = isinstance(content, dict) and "format" not in content
    if is_unstamped and "step_share" in content:  # a user has saved `StepTimer.summary()` as it is
        return _timed_script(name, content, path)
    kind = _kind_of(content)
    check_stamp(path, content, kind)
    if kind == "doctor":
        return _doctor_result(name, upgrade_doctor_result(content), path)
    if kind == "timing":
        return _timed_script(name, content, path)
    return _run(name, upgrade_summary(content), path)


def _kind_of(content: Any) -> str:
    """Whatever is of no other kind must be a run, and is refused as such if it is not."""
    found = content.get("format") if isinstance(content, dict) else None
    for kind in ("doctor", "timing"):
        if found == stamp(kind)["format"]:
            return kind
    return "run"


def _run(name: str, summary: Content, path: Path) -> Entry:
    steps = _steps(summary, path)
    best_loss = summary["best"]["val_loss"]
    return Entry(
        name,
        steps,
        facts=_training_facts(summary),
        whole_run=_whole_run(summary),
        best_loss=None if best_loss is None else float(best_loss),
        curve=_curve(path.with_name("metrics.csv")),
    )


def _doctor_result(name: str, result: Content, path: Path) -> Entry:
    return Entry(
        name,
        _steps(result, path),
        facts=_training_facts(result),
        matmul_flops=float(result["matmul_flops_per_second"]),
    )


def _timed_script(name: str, summary: Content, path: Path) -> Entry:
    steps = _steps(summary, path)
    facts = {}
    if "machine" in summary:  # a StepTimer's own summary does not describe it
        facts = _machine_facts(summary) | summary["settings"]
    if "hot_lines" in summary:  # a watched script
        facts["kernel"] = "torch"
    return Entry(name, steps, facts, whole_run=_whole_run(summary), hot_lines=_hot_lines(summary))


def _steps(content: Content, path: Path) -> Steps:
    rate = float(content["samples_per_second"])
    if not 0 < rate < math.inf:
        raise UserError(f"{path}: no training step was timed in it. Give one that trained.")
    phase_seconds = {phase: float(content["step_share"][phase]) / rate for phase in STEP_PHASES}
    return Steps(rate, phase_seconds, str(content["verdict"]["bound_by"]))


def _whole_run(summary: Content) -> WholeRun:
    phase_seconds = {phase: float(summary["wall_seconds"][phase]) for phase in RUN_PARTS}
    return WholeRun(phase_seconds, int(summary["samples"]))


def _machine_facts(content: Content) -> dict[str, Any]:
    machine = content["machine"]
    return {
        "device": f"{content['device']} ({content['device_name']})",
        "precision": content["precision"],
        "cpu": machine["cpu"],
        "cores": machine["cores"],
        "native_bf16": machine["native_bf16"],
        "torch": machine["torch"],
        "memory_gb": round(machine["memory_bytes"] / 1e9),
    }


def _training_facts(content: Content) -> dict[str, Any]:
    return {
        **_machine_facts(content),
        "kernel": content["kernel"],
        "data": content["data"]["fingerprint"],
        **content["settings"],
    }


def _hot_lines(summary: Content) -> dict[str, str]:
    costliest: dict[str, str] = {}
    for line in summary.get("hot_lines", []):  # the costliest comes first
        file_name = PureWindowsPath(line["file"]).name  # it splits at both kinds of slash, so any system's path works
        costliest.setdefault(line["phase"], f"{file_name}:{line['line']}")
    return costliest


def _curve(metrics: Path) -> pd.DataFrame | None:
    if not metrics.exists():
        return None
    try:
        return pd.read_csv(metrics)[["wall_seconds", "val_loss"]].astype(float).dropna()
    except (KeyError, ValueError) as error:
        raise UserError(f"{metrics}: damaged. Copy it again, or remove it to compare without its curve.") from error
