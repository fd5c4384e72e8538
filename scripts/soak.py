"""Kill `stocklstm fit` many times, and check that it ends with the weights of a run that was never stopped.

    python scripts/soak.py [--kills 200]

For Linux and macOS. Most kills are SIGKILL: at a random moment, during conversion, or during a save.
They are shared among the recipes below. A run that ends is checked, and the next kills go to a new one.
"""

import argparse
import contextlib
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import NoReturn

import torch

from stocklstm import Run

STOCKLSTM = [sys.executable, "-m", "stocklstm"]
FIT = [
    *STOCKLSTM,
    "fit",
    "--data.path=synthetic.csv.gz",
    "--ckpt_path=last",
    "--trainer.accelerator=cpu",
    "--trainer.max_epochs=8",
    "--patience=6",
    "--model.dropout=0.1",
    "--checkpoint_minutes=0.004",
]
RECIPES = {
    "classes": ["--config=v100"],
    "ranks, five networks": ["--config=rank"],
    "Sharpe ratio, two networks": ["--config=trade"],
    "returns by Huber's loss": ["--config=cpu", "--data.target=return", "--model.loss=huber"],
}
CACHE = Path("stocklstm_cache")
KILLED_RUNS = Path("runs/killed")
LOG = Path("log")

CHANCE = random.Random(0)

Process = subprocess.Popen[bytes]


class RunEnded(Exception):
    """The run finished before the signal could stop it."""


def is_converting() -> bool:
    return any(CACHE.glob("*.partial"))


def is_training() -> bool:
    return b"\nRun " in LOG.read_bytes()


def is_saving() -> bool:
    return any(KILLED_RUNS.glob("version_0/checkpoints/.*.partial"))


def fail(cause: str) -> NoReturn:
    sys.exit(f"{cause}:\n{LOG.read_text()[-2000:]}")


def start(command: list[str]) -> Process:
    with LOG.open("wb") as log:
        return subprocess.Popen(command, stdout=log, stderr=log)


def wait_until(condition: Callable[[], bool], process: Process) -> None:
    while not condition():
        if process.poll() == 0:
            raise RunEnded
        if process.returncode:
            fail(f"The run failed with status {process.returncode}")
        time.sleep(0.002)


def stop(process: Process, how: signal.Signals) -> None:
    process.send_signal(how)
    status = process.wait()
    if status == 0 or b"\nSaved " in LOG.read_bytes():
        raise RunEnded
    expected_status = -how if how == signal.SIGKILL else 128 + how
    if status != expected_status:
        fail(f"Exit status {status} after {how.name}")


def kill_in_conversion(command: list[str]) -> str:
    shutil.rmtree(CACHE, ignore_errors=True)
    process = start(command)
    wait_until(is_converting, process)
    time.sleep(CHANCE.uniform(0, 0.8))
    stop(process, signal.SIGKILL)
    return "SIGKILL during conversion" if is_converting() else "SIGKILL just after conversion"


def kill_in_save(command: list[str]) -> str:
    process = start(command)
    wait_until(is_training, process)
    time.sleep(CHANCE.uniform(0.3, 1.5))
    wait_until(is_saving, process)
    stop(process, signal.SIGKILL)
    return "SIGKILL during a save" if is_saving() else "SIGKILL while training"


def kill_in_training(command: list[str], how: signal.Signals = signal.SIGKILL) -> str:
    process = start(command)
    wait_until(is_training, process)
    time.sleep(CHANCE.uniform(0, 1.5))
    stop(process, how)
    return f"{how.name} while training"


# Each starts the command, stops it, and returns where the signal landed, judged by the files that were left behind.
KINDS_OF_KILL: list[Callable[[list[str]], str]] = [
    kill_in_conversion,
    kill_in_save,
    kill_in_training,
    partial(kill_in_training, how=signal.SIGTERM),
    kill_in_training,
    kill_in_save,
    kill_in_training,
    partial(kill_in_training, how=signal.SIGINT),
    kill_in_training,
    kill_in_training,
]
KILLS = cycle(KINDS_OF_KILL)


def train_to_the_end(command: list[str], name: str) -> Run:
    if start([*command, f"--name={name}"]).wait():
        fail(f"The run {name} failed")
    return Run(Path("runs", name, "version_0"))


def require_same(killed: Run, straight: Run) -> None:
    for checkpoint in ("last_checkpoint", "best_checkpoint"):
        killed_weights = torch.load(getattr(killed, checkpoint), weights_only=True)["state_dict"]
        straight_weights = torch.load(getattr(straight, checkpoint), weights_only=True)["state_dict"]
        torch.testing.assert_close(killed_weights, straight_weights, rtol=0, atol=0)
    killed_scores = killed.metrics.drop(columns="wall_seconds")
    straight_scores = straight.metrics.drop(columns="wall_seconds")
    if not killed_scores.equals(straight_scores):
        sys.exit("The weights agree, but metrics.csv does not.")


def kill_until_it_ends(command: list[str], most_kills: int) -> list[str]:
    """Where each kill landed."""
    landed: list[str] = []
    with contextlib.suppress(RunEnded):
        while len(landed) < most_kills:
            landed.append(next(KILLS)([*command, "--name=killed"]))
            print(f"  {landed[-1]}", flush=True)
    return landed


def soak(recipe: str, kills: int) -> Counter[str]:
    shutil.rmtree("runs", ignore_errors=True)
    command = [*FIT, *RECIPES[recipe]]
    straight = train_to_the_end(command, "straight")
    landed: Counter[str] = Counter()
    while landed.total() < kills:
        shutil.rmtree(KILLED_RUNS, ignore_errors=True)
        of_this_run = kill_until_it_ends(command, kills - landed.total())
        require_same(train_to_the_end(command, "killed"), straight)
        print(f"{recipe}: identical weights and metrics after {len(of_this_run)} kills", flush=True)
        landed.update(of_this_run)
    return landed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=200, help="over all recipes")
    args = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # in the background, the runs would inherit "ignore"
    landed: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sample = [*STOCKLSTM, "sample", "synthetic.csv.gz", "--layout=ciz"]
        subprocess.run(sample, check=True, capture_output=True)
        for recipe in RECIPES:
            landed += soak(recipe, args.kills // len(RECIPES))
    print(f"All passed, after {landed.total()} kills: {dict(landed)}")


if __name__ == "__main__":
    main()
