"""Read a run or a doctor's result into the one form that `compare` works on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from stocklstm.config.options import FORMER_VALUES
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
    wall: dict[str, float] | None = None  # this field and those below are for runs only
    samples: int = 0
    best_loss: float | None = None
    curve: pd.DataFrame | None = None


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
    is_doctor = b'"stocklstm.doctor"' in read_bytes(path, 1 << 20)
    content = read_json(path, "doctor" if is_doctor else "run")
    try:
        return _entry(name, content, None if is_doctor else path.with_name("metrics.csv"))
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        fix = "Copy it again, or make it anew."
        raise UserError(f"{path}: damaged or incomplete ({type(error).__name__}: {error}). {fix}") from error


def _entry(name: str, content: dict[str, Any], metrics: Path | None) -> Entry:
    rate, machine = float(content["samples_per_second"]), content["machine"]
    if not 0 < rate < float("inf"):
        raise ValueError("no step was timed")
    facts = {"device": f"{content['device']} ({content['device_name']})", "precision": content["precision"]}
    former = {key.rpartition(".")[2]: value for key, value in FORMER_VALUES.items()}
    facts["kernel"] = content.get("kernel", former.pop("kernel"))
    facts |= {key: machine[key] for key in ("cpu", "cores", "native_bf16", "torch")}
    facts |= {"memory_gb": round(machine["memory_bytes"] / 1e9), "data": content["data"]["fingerprint"]}
    facts |= (former if metrics else {}) | content["settings"]
    phases = {phase: float(content["step_share"][phase]) / rate for phase in STEP_PHASES}
    common = name, rate, phases, facts, str(content["verdict"]["bound_by"])
    if metrics is None:
        return Entry(*common, matmul=float(content["matmul_flops_per_second"]))
    best = content["best"]["val_loss"]
    wall = {phase: float(content["wall_seconds"][phase]) for phase in RUN_PHASES}
    samples = int(content["samples"])
    return Entry(*common, wall=wall, samples=samples, best_loss=best and float(best), curve=_curve(metrics))


def _curve(metrics: Path) -> pd.DataFrame | None:
    if not metrics.exists():
        return None
    try:
        return pd.read_csv(metrics)[["wall_seconds", "val_loss"]].astype(float).dropna()
    except (KeyError, ValueError) as error:
        raise UserError(f"{metrics}: damaged. Copy it again, or remove it to compare without its curve.") from error
