"""Prove this machine's GPU in under eight minutes, on synthetic data, and write one folder that you can send us.

With no GPU the same steps run on the CPU. A part that fails or runs out of time does not stop the others.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

import stocklstm
from benchmarks import host, speed
from benchmarks.bench import Bench
from benchmarks.tables import markdown
from benchmarks.turns import ROOT, environment
from stocklstm import Run
from stocklstm.data.synthetic.market import Market
from stocklstm.hardware.devices import gpu_problem
from stocklstm.hardware.machine import this_machine
from stocklstm.storage import write_json, write_text

GOAL_TIMES_PLAIN, GOAL_BUSY = 30, 0.85
# The GPU is compared in fp32, where cuDNN and the CPU differ only by the order of their sums.
SCORE_TOLERANCE = 1e-4
SECONDS_IN_ALL = 460


class Failed(Exception):
    pass


@dataclass
class Check:
    folder: Path
    bench: Bench
    quick: bool

    @property
    def small(self) -> list[str]:
        path = self.bench.synthetic("synthetic_small.parquet", Market(20, 400), "features")
        return self.bench.options("v100", f"--trainer.default_root_dir={self.folder / 'runs'}", path=path)

    @property
    def large(self) -> list[str]:
        market = Market(20, 400) if self.quick else Market(650, 3400)
        self.bench.features = self.bench.synthetic("synthetic.parquet", market, "features")
        return self.bench.options("v100")


def cuda_tests(check: Check) -> str:
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/training/test_cuda.py"]
    output = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)
    print(output.stdout, output.stderr)
    outcome = (output.stdout + output.stderr).strip().splitlines()[-1]
    if output.returncode:
        raise Failed(outcome)
    return outcome


def kill_and_resume(check: Check) -> str:
    options = [*check.small, "--trainer.max_epochs=3", "--ckpt_path=last", "--checkpoint_minutes=0"]
    killed = Run(check.folder / "runs/killed/version_0")
    command = [sys.executable, "-m", "stocklstm", "fit", *options, "--name=killed"]
    process = subprocess.Popen(command, env=environment(), stdout=sys.stdout, stderr=sys.stdout)
    while process.poll() is None and not (killed.last_checkpoint.exists() and killed.summary["steps"] >= 10):
        time.sleep(0.01)
    process.kill()
    if process.wait() == 0 or not killed.last_checkpoint.exists():
        raise Failed("the run ended before it could be killed")
    at = killed.summary["steps"]
    runs = [stocklstm.fit(None, [*options, "--checkpoint_minutes=3", f"--name={name}"]) for name in ("killed", "whole")]
    gap = (runs[0].metrics.val_loss - runs[1].metrics.val_loss).abs().max()
    text = f"killed near step {at}; its validation losses are within {gap:.1e} of an unbroken run's"
    if not runs[0].metrics.step.equals(runs[1].metrics.step) or not gap <= (
        0 if check.bench.accelerator == "cpu" else 0.02
    ):
        raise Failed(text)
    return text


def predictions(check: Check) -> str:
    run = stocklstm.fit(None, [*check.small, "--trainer.max_epochs=1", "--name=predicted"])
    here = stocklstm.predict(run, overrides={"trainer.accelerator": check.bench.accelerator})
    on_cpu = stocklstm.predict(run, overrides={"trainer.accelerator": "cpu", "model.kernel": "torch"})
    gap = (here.score - on_cpu.score).abs().max()
    text = f"{len(here):,} scores are within {gap:.1e} of those of torch's LSTM on the CPU"
    if not gap <= SCORE_TOLERANCE:
        raise Failed(text)
    return text


def doctor(check: Check) -> str:
    from stocklstm import cli

    if cli.run(
        ["doctor", *check.large, f"--output={check.folder / 'doctor'}", f"--seconds={1 if check.quick else 12}"]
    ):
        raise Failed("see doctor.log")
    return json.loads((check.folder / "doctor/doctor.json").read_text())["findings"][0]["text"]


def benchmark(check: Check) -> str:
    _ = check.large
    result = speed.speed(check.bench, *((2, 0.01) if check.quick else (5, 0.3)), variants=True)
    write_text(check.folder / "benchmark.md", markdown({"speed": result}) + "\n")
    shared = result["loops"].get("shared, mixed") or result["loops"]["shared, fp32"]
    return f"shared windows train at {shared['median']:.1f} times the plain loop; a GPU's goal is {GOAL_TIMES_PLAIN}"


def host_and_gpu_time(check: Check) -> str:
    times = check.bench.call("host_against_gpu", *check.large, module=host.MODULE)
    if times["gpu_ms"] is None:
        return f"a step takes the host {times['host_ms']:.1f} ms; there is no GPU to time"
    steady = ["--trainer.max_steps=1500", "--trainer.limit_val_batches=0", "--name=steady"]
    summary = stocklstm.fit(
        None, [*check.large, *steady, f"--trainer.default_root_dir={check.folder / 'runs'}"]
    ).summary
    busy = 1 - summary["gpu_waiting"] if summary["gpu_busy"] is None else summary["gpu_busy"]
    return (
        f"a step takes the host {times['host_ms']:.1f} ms and the GPU {times['gpu_ms']:.1f} ms; the GPU is {busy:.0%} "
        f"busy, and the goal is {GOAL_BUSY:.0%}"
    )


# Each part, and the most seconds that it may take. What the earlier ones leave over is enough for the last.
PARTS: dict[Callable[[Check], str], int] = {
    cuda_tests: 90,
    kill_and_resume: 70,
    predictions: 45,
    doctor: 110,
    host_and_gpu_time: 60,
    benchmark: 200,
}


def run_here(part: Callable[[Check], str], check: Check) -> dict[str, Any]:
    with (
        (check.folder / f"{part.__name__}.log").open("w", 1, "utf-8") as log,
        redirect_stdout(log),
        redirect_stderr(log),
    ):
        try:
            return {"status": "passed", "text": part(check)}
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            with suppress(OSError):
                print((check.bench.work / "workers.log").read_text(errors="replace")[-5000:])
            return {"status": "FAILED", "text": " ".join(str(error).split())[:300] or type(error).__name__}


def run_apart(part: Callable[[Check], str], check: Check, seconds: float) -> dict[str, Any]:
    """In a process of its own, since a CUDA error spoils a process and a hang must end."""
    command = [sys.executable, "-m", "benchmarks.gpu_check", f"--output={check.folder}", f"--part={part.__name__}"]
    process = psutil.Popen([*command, *["--quick"] * check.quick], cwd=check.bench.work, env=environment())
    try:
        status = process.wait(max(0, seconds))
    except psutil.TimeoutExpired:
        for each in [*process.children(recursive=True), process]:
            with suppress(psutil.Error):
                each.kill()
        return {"status": "FAILED", "text": f"it was stopped after {seconds:.0f} s"}
    with suppress(OSError):
        return json.loads((check.bench.work / f"{part.__name__}.json").read_text())
    return {"status": "FAILED", "text": f"its process ended with status {status}"}


def run_all(check: Check, run: Callable[[Callable[[Check], str], Check, float], dict[str, Any]] = run_apart) -> bool:
    machine, started, results = this_machine(), time.monotonic(), {}
    device = machine.gpu.name if machine.gpu and check.bench.accelerator == "cuda" else f"the CPU ({machine.cpu})"
    lines = [f"# GPU check on {device}, torch {machine.torch}", ""]
    if check.bench.accelerator == "cpu":
        lines += [f"**NO USABLE GPU: these steps ran on the CPU.** {gpu_problem(machine) or ''}".strip(), ""]
    print("\n".join(lines), flush=True)
    for part, limit in PARTS.items():
        print(f"{part.__name__} ... ", end="", flush=True)
        before = time.monotonic()
        result = run(part, check, min(limit, SECONDS_IN_ALL - (before - started)))
        results[part.__name__] = result | {"seconds": time.monotonic() - before}
        lines.append(f"- {part.__name__}: {result['status']} in {time.monotonic() - before:.0f} s: {result['text']}")
        print(lines[-1].partition(": ")[2], flush=True)
        write_json(check.folder / "results.json", {"machine": machine.as_dict(), "parts": results})
        write_text(check.folder / "README.md", "\n".join(lines) + "\n")
    print(f"\nSend us {check.folder}. It holds this machine's facts and paths, and none of your data.")
    return all(result["status"] == "passed" for result in results.values()) and not gpu_problem(machine)


def new_check(folder: Path, work: Path, quick: bool) -> Check:
    accelerator = "cuda" if this_machine().gpu and not gpu_problem(this_machine()) else "cpu"
    folder.mkdir(parents=True, exist_ok=True)
    return Check(folder.resolve(), Bench(work.resolve(), Path(), [], accelerator, None, "", None), quick)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--output", type=Path, help="a new folder; default: gpu-check/DATE-TIME")
    parser.add_argument("--quick", action="store_true", help="tiny data: it shows that all runs, and not how fast")
    parser.add_argument("--part", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.part:
        part = next(part for part in PARTS if part.__name__ == args.part)
        write_json(Path(f"{args.part}.json"), run_here(part, new_check(args.output, Path(), args.quick)))
        return
    folder = args.output or Path("gpu-check", time.strftime("%Y-%m-%d-%H%M%S"))
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        parser.error(f"{folder} is not an empty folder. Give a new --output.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work:
        sys.exit(0 if run_all(new_check(folder, Path(work), args.quick)) else 1)


if __name__ == "__main__":
    main()
