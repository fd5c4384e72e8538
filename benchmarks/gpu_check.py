"""Prove this machine's GPU in under eight minutes, on synthetic data, and write one folder that you can send us.

With no GPU the same steps run on the CPU. A part that fails or runs out of time does not stop the others.
"""

import argparse
import json
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import psutil

from benchmarks.bench import Bench, python_module
from benchmarks.gpu_parts import PARTS, Check
from benchmarks.turns import environment
from stocklstm.common.storage import write_json, write_text
from stocklstm.hardware.devices import gpu_problem
from stocklstm.hardware.machine import Machine, this_machine

SECONDS_IN_ALL = 460


@dataclass(frozen=True)
class Outcome:
    status: Literal["passed", "FAILED"]
    text: str


def run_here(name: str, check: Check) -> Outcome:
    """Run one part, with all that it prints in a log of its name."""
    log_path = check.folder / f"{name}.log"
    with log_path.open("w", buffering=1, encoding="utf-8") as log, redirect_stdout(log), redirect_stderr(log):
        try:
            return Outcome("passed", PARTS[name].run(check))
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            if check.bench.log.exists():  # the cause may lie in a worker
                print(check.bench.log.read_text(errors="replace")[-5000:])
            on_one_line = " ".join(str(error).split())
            return Outcome("FAILED", on_one_line[:300] or repr(error))


def run_apart(name: str, check: Check, seconds: float) -> Outcome:
    """Run one part in a process of its own, since a CUDA error spoils a process and a hang must end."""
    command = python_module("benchmarks.gpu_check", f"--output={check.folder}", f"--part={name}")
    if check.quick:
        command.append("--quick")
    process = psutil.Popen(command, cwd=check.bench.work, env=environment())
    try:
        status = process.wait(max(0, seconds))
    except psutil.TimeoutExpired:
        _kill_with_children(process)
        return Outcome("FAILED", f"it was stopped after {seconds:.0f} s")
    outcome_file = _outcome_file(name, check)
    if not outcome_file.exists():
        return Outcome("FAILED", f"its process ended with status {status}")
    return Outcome(**json.loads(outcome_file.read_text()))


def _outcome_file(name: str, check: Check) -> Path:
    """Return the file through which a part's process hands its outcome to the parent."""
    return check.bench.work / f"{name}.json"


def _kill_with_children(process: psutil.Process) -> None:
    for each in [*process.children(recursive=True), process]:
        with suppress(psutil.Error):  # it may have ended meanwhile
            each.kill()


def run_all(check: Check, run: Callable[[str, Check, float], Outcome] = run_apart) -> bool:
    """Run every part, and return whether all passed. The files are rewritten after each, in case the machine fails."""
    machine = this_machine()
    deadline = time.monotonic() + SECONDS_IN_ALL
    readme = _heading(check, machine)
    print(readme, end="", flush=True)
    results = {}
    for name, part in PARTS.items():
        print(f"{name} ... ", end="", flush=True)
        started = time.monotonic()
        outcome = run(name, check, min(part.most_seconds, deadline - started))
        seconds = time.monotonic() - started
        line = f"{outcome.status} in {seconds:.0f} s: {outcome.text}"
        print(line, flush=True)

        results[name] = asdict(outcome) | {"seconds": seconds}
        readme += f"- {name}: {line}\n"
        write_json(check.folder / "results.json", {"machine": machine.as_dict(), "parts": results})
        write_text(check.folder / "README.md", readme)
    print(f"\nSend us {check.folder}. It holds this machine's facts and paths, and none of your data.")
    all_passed = all(result["status"] == "passed" for result in results.values())
    return all_passed and not gpu_problem(machine)


def _heading(check: Check, machine: Machine) -> str:
    if check.bench.accelerator == "cuda":
        return f"# GPU check on {machine.gpu.name}, torch {machine.torch}\n\n"
    warning = f"**NO USABLE GPU: these steps ran on the CPU.** {gpu_problem(machine) or ''}".strip()
    return f"# GPU check on the CPU ({machine.cpu}), torch {machine.torch}\n\n{warning}\n\n"


def new_check(folder: Path, work: Path, quick: bool) -> Check:
    machine = this_machine()
    accelerator = "cuda" if machine.gpu and not gpu_problem(machine) else "cpu"
    folder.mkdir(parents=True, exist_ok=True)
    return Check(folder.resolve(), Bench(work.resolve(), accelerator), quick)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--output", type=Path, help="a new folder; default: gpu-check/DATE-TIME")
    parser.add_argument("--quick", action="store_true", help="tiny data: it shows that all runs, and not how fast")
    parser.add_argument("--part", help=argparse.SUPPRESS)  # for `run_apart`, which starts us in the work folder
    args = parser.parse_args()
    if args.part:
        check = new_check(args.output, Path.cwd(), args.quick)
        write_json(_outcome_file(args.part, check), asdict(run_here(args.part, check)))
        return

    folder = args.output or Path("gpu-check", time.strftime("%Y-%m-%d-%H%M%S"))
    if folder.is_file() or any(folder.glob("*")):
        parser.error(f"{folder} is not an empty folder. Give a new --output.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work:
        passed = run_all(new_check(folder, Path(work), args.quick))
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
