"""The parts of the GPU check. Each returns one sentence on what it found, or raises."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

import stocklstm
from benchmarks.bench import NO_VALIDATION, Bench, python_module
from benchmarks.host import HOST_WORKERS
from benchmarks.speed import speed
from benchmarks.turns import ROOT, environment
from stocklstm import Run, cli
from stocklstm.common.storage import write_text
from stocklstm.data.synthetic.market import Market
from stocklstm.doctor.examine import users_variant
from stocklstm.doctor.graph_trial import try_graph
from stocklstm.training import assembly
from stocklstm.training.python_calls import settings_of_call

GOAL_TIMES_PLAIN = 30
GOAL_BUSY = 0.85
# The GPU is compared in fp32, where cuDNN and the CPU differ only by the order of their sums.
SCORE_TOLERANCE = 1e-4
# A resume is exact on a CPU. On a GPU, rounding and dropout differ.
RESUMED_LOSS_TOLERANCE = {"cpu": 0.0, "cuda": 0.02}
STEPS_BEFORE_KILL = 10
STEADY_STEPS = {"cpu": 8, "cuda": 1500}
SMALL_MARKET = Market(stocks=20, days=400)
LARGE_MARKET = Market(stocks=650, days=3400)


class Failed(Exception):
    """A part has found a fault."""

    pass


@dataclass(frozen=True)
class Check:
    """One run of the GPU check: where it writes, what it runs on, and whether its data is tiny."""

    folder: Path  # what the user sends us
    bench: Bench
    quick: bool

    @property
    def runs(self) -> Path:
        return self.folder / "runs"

    def small_options(self) -> list[str]:
        """Return the options of a run on a small file, for the parts that check results."""
        path = self.bench.synthetic("synthetic_small.parquet", SMALL_MARKET, "features")
        return self.bench.options("v100", f"--trainer.default_root_dir={self.runs}", path=path)

    def large_bench(self) -> Bench:
        """Return the bench with a large file, for the parts that measure speed."""
        market = SMALL_MARKET if self.quick else LARGE_MARKET
        return replace(self.bench, given_features=self.bench.synthetic("synthetic.parquet", market, "features"))


def cuda_tests(check: Check) -> str:
    command = python_module("pytest", "-q", "-p", "no:cacheprovider", "tests/training/test_cuda.py")
    tests = subprocess.run(
        command, cwd=ROOT, env=environment(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    print(tests.stdout)
    outcome = tests.stdout.strip().splitlines()[-1]
    if tests.returncode:
        raise Failed(outcome)
    return outcome


def kill_and_resume(check: Check) -> str:
    options = [*check.small_options(), "--trainer.max_epochs=3", "--ckpt_path=last"]
    killed_at = _kill_in_training([*options, "--name=killed"], Run(check.runs / "killed/version_0"))
    resumed = stocklstm.fit(None, [*options, "--name=killed", "--checkpoint_minutes=3"]).metrics
    unbroken = stocklstm.fit(None, [*options, "--name=whole"]).metrics

    gap = (resumed.val_loss - unbroken.val_loss).abs().max()
    text = f"killed near step {killed_at}; its validation losses are within {gap:.1e} of an unbroken run's"
    if resumed.step.equals(unbroken.step) and gap <= RESUMED_LOSS_TOLERANCE[check.bench.accelerator]:
        return text
    raise Failed(text)


def _kill_in_training(options: list[str], run: Run) -> int:
    """Start a `fit` that saves at every step, and kill it. Returns the steps that it had saved."""

    def has_trained_enough() -> bool:
        return run.last_checkpoint.exists() and run.summary["steps"] >= STEPS_BEFORE_KILL

    command = python_module(
        "stocklstm", "fit", *options, "--checkpoint_minutes=0", f"--trainer.callbacks={__name__}.AwaitKill"
    )
    process = subprocess.Popen(command, env=environment(), stdout=sys.stdout, stderr=sys.stdout)
    while process.poll() is None and not has_trained_enough():
        time.sleep(0.01)
    process.kill()
    if process.wait() == 0 or not run.last_checkpoint.exists():
        raise Failed("the run ended before it could be killed")
    return run.summary["steps"]


class AwaitKill(Callback):
    """Holds a run some steps after it should have been killed, so that a late kill still finds it training."""

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step == 2 * STEPS_BEFORE_KILL:
            time.sleep(PARTS["kill_and_resume"].most_seconds)


def predictions(check: Check) -> str:
    run = stocklstm.fit(None, [*check.small_options(), "--trainer.max_epochs=1", "--name=predicted"])
    here = stocklstm.predict(run, overrides={"trainer.accelerator": check.bench.accelerator})
    on_cpu = stocklstm.predict(run, overrides={"trainer.accelerator": "cpu", "model.kernel": "torch"})
    gap = (here.score - on_cpu.score).abs().max()
    text = f"{len(here):,} scores are within {gap:.1e} of those of torch's LSTM on the CPU"
    if gap <= SCORE_TOLERANCE:
        return text
    raise Failed(text)


def doctor(check: Check) -> str:
    output = check.folder / "doctor"
    seconds = 1 if check.quick else 30
    status = cli.run(["doctor", *check.large_bench().options("v100", f"--output={output}", f"--seconds={seconds}")])
    if status:
        raise Failed("see doctor.log")
    findings = json.loads((output / "doctor.json").read_text())["findings"]
    return findings[0]["text"]


def cuda_graph(check: Check) -> str:
    if check.bench.accelerator != "cuda":
        return "there is no GPU to try it on"
    settings = settings_of_call("fit", None, check.large_bench().options("v100"))
    data = assembly.load_data(settings)
    placement = assembly.placement_for(settings, "cuda", data)
    trial = try_graph(settings, users_variant(settings, data, assembly.make_model(settings, data), placement), 3)
    if trial.problem:
        raise Failed(trial.problem)
    return trial.text


def host_and_gpu_time(check: Check) -> str:
    bench = check.large_bench()
    times = bench.run(HOST_WORKERS, "host_against_gpu", *bench.options("v100")).result
    on_host = f"a step takes the host {times['host_ms']:.1f} ms"
    summary = _steady_run(check, bench)
    if times["gpu_ms"] is None:
        return f"{on_host}; there is no GPU to time in {summary['steps']} more steps"

    # Two measures of the same kernels, so that a wrong one shows.
    by_profiler = times["gpu_ms"] / (1000 * summary["step_seconds"]["mean"])
    by_timer = "unknown" if summary["gpu_waiting"] is None else f"{1 - summary['gpu_waiting']:.0%}"
    busy = f"the GPU is {by_profiler:.0%} busy by torch's profiler and {by_timer} by our timer"
    return f"{on_host} and the GPU {times['gpu_ms']:.1f} ms; {busy}; the goal is {GOAL_BUSY:.0%}"


def _steady_run(check: Check, bench: Bench) -> dict[str, Any]:
    steps = STEADY_STEPS[bench.accelerator]
    length = [f"--trainer.max_steps={steps}", "--trainer.max_epochs=-1", NO_VALIDATION]
    place = ["--name=steady", f"--trainer.default_root_dir={check.runs}"]
    summary = stocklstm.fit(None, bench.options("v100", *length, *place)).summary
    if summary["steps"] != steps:
        raise Failed(f"the steady run ended after {summary['steps']} of {steps} steps")
    return summary


def benchmark(check: Check) -> str:
    rounds, seconds = (2, 0.01) if check.quick else (5, 0.3)
    result = speed(check.large_bench(), rounds, seconds, variants=True)
    write_text(check.folder / "benchmark.md", result.markdown() + "\n")
    times_plain = result.default_loop.times_plain.median
    return f"shared windows train at {times_plain:.1f} times the plain loop; a GPU's goal is {GOAL_TIMES_PLAIN}"


@dataclass(frozen=True)
class Part:
    run: Callable[[Check], str]
    most_seconds: float


# The limits add up to more than the whole check may take. What the earlier parts leave over is enough for the last.
PARTS = {
    "cuda_tests": Part(cuda_tests, 90),
    "kill_and_resume": Part(kill_and_resume, 70),
    "predictions": Part(predictions, 45),
    "doctor": Part(doctor, 110),
    "cuda_graph": Part(cuda_graph, 45),
    "host_and_gpu_time": Part(host_and_gpu_time, 60),
    "benchmark": Part(benchmark, 200),
}
