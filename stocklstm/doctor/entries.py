"""Read a run or a doctor's result into the one form that `compare` works on."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import pandas as pd

from stocklstm.compat.upgrade import upgrade_doctor_result, upgrade_summary
from stocklstm.errors import UserError
from stocklstm.run_store.run import find_run
from stocklstm.storage import read_bytes, read_json
from stocklstm.timing.ledger import STEP_PHASES

RUN_PHASES = ("setup", "train", "validation", "checkpoint", "teardown")


@dataclass(frozen=True)
class Entry:
    name: str
    rate: float  # samples/s
    phase_seconds: dict[str, float]  # for one sample, by the step's phases
    facts: dict[str, Any]  # hardware and settings
    bound_by: str
    matmul: float | None = None  # doctor results only
    wall: dict[str, float] | None = None  # this field and those below are not for doctor results
    samples: int = 0
    best_loss: float | None = None
    curve: pd.DataFrame | None = None
    lines: dict[str, str] = field(default_factory=dict)  # from `watch`: each phase's costliest line


def read_entry(name: str) -> Entry:
    path = Path(name).expanduser()
    if not path.exists():
        raise UserError(f"{name}: no such file or folder. Give a run folder, or the folder that `doctor` wrote.")
    if path.is_dir():
        files = [file for file in (path / "doctor.json", find_run(path).folder / "summary.json") if file.exists()]
        if not files:
            fix = "Give a run folder, or one that `doctor` wrote."
            raise UserError(f"{name}: it holds no summary.json or doctor.json. {fix}")
        path = files[0]
    start = read_bytes(path, 1 << 20)
    kind = next((kind for kind in ("doctor", "run", "timing") if f'"stocklstm.{kind}"'.encode() in start), None)
    try:
        if kind is None and b'"step_share"' in start:  # `StepTimer.summary()` itself has no stamp
            return _entry(name, json.loads(start), "timing", path)
        return _entry(name, read_json(path, kind or "run"), kind or "run", path)
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        fix = "Copy it again, or make it anew."
        raise UserError(f"{path}: damaged or incomplete ({type(error).__name__}: {error}). {fix}") from error


def _entry(name: str, content: dict[str, Any], kind: str, path: Path) -> Entry:
    if kind != "timing":
        content = upgrade_doctor_result(content) if kind == "doctor" else upgrade_summary(content)
    rate = float(content["samples_per_second"])
    if not 0 < rate < float("inf"):
        raise UserError(f"{path}: no training step was timed in it. Give one that trained.")
    phases = {phase: float(content["step_share"][phase]) / rate for phase in STEP_PHASES}
    entry = Entry(name, rate, phases, _facts(content, kind), str(content["verdict"]["bound_by"]))
    if kind == "doctor":
        return replace(entry, matmul=float(content["matmul_flops_per_second"]))
    wall = {phase: float(content["wall_seconds"][phase]) for phase in RUN_PHASES}
    entry = replace(entry, wall=wall, samples=int(content["samples"]))
    if kind == "timing":
        lines = reversed(content.get("hot_lines", []))  # so that the hottest of each phase stays
        return replace(
            entry, lines={each["phase"]: f"{PureWindowsPath(each['file']).name}:{each['line']}" for each in lines}
        )
    best = content["best"]["val_loss"]
    return replace(entry, best_loss=best and float(best), curve=_curve(path.with_name("metrics.csv")))


def _facts(content: dict[str, Any], kind: str) -> dict[str, Any]:
    if kind == "timing" and "machine" not in content:
        return {}
    machine = content["machine"]
    facts = {"device": f"{content['device']} ({content['device_name']})", "precision": content["precision"]}
    facts |= {key: machine[key] for key in ("cpu", "cores", "native_bf16", "torch")}
    facts["memory_gb"] = round(machine["memory_bytes"] / 1e9)
    if kind != "timing":
        facts |= {
            "kernel": content["kernel"],
            "data": content["data"]["fingerprint"],
        }
    return facts | content["settings"]


def _curve(metrics: Path) -> pd.DataFrame | None:
    if not metrics.exists():
        return None
    try:
        return pd.read_csv(metrics)[["wall_seconds", "val_loss"]].astype(float).dropna()
    except (KeyError, ValueError) as error:
        raise UserError(f"{metrics}: damaged. Copy it again, or remove it to compare without its curve.") from error
