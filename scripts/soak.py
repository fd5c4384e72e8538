"""Kill `stocklstm fit` many times, and check that it ends with the weights of a run that was never stopped.

    python scripts/soak.py [--kills 50]

For Linux and macOS. Most kills are SIGKILL: at a random moment, during conversion, or during a save.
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
from itertools import cycle, islice
from pathlib import Path
from typing import NoReturn

import torch

from stocklstm import Run

STOCKLSTM = [sys.executable, "-m", "stocklstm"]
FIT = [
    *STOCKLSTM,
    "fit",
    "--config=v100",
    "--data.path=synthetic.csv",
    "--ckpt_path=last",
    "--trainer.accelerator=cpu",
    "--model.dropout=0.1",
    "--checkpoint_minutes=0.004",
]
CACHE = Path("stocklstm_cache")
CHECKPOINTS = Path("runs/killed/version_0/checkpoints")
LOG = Path("log")

CHANCE = random.Random(0)


def is_converting() -> bool:
    return any(CACHE.glob("*.partial"))


def is_training() -> bool:
    return b"\nRun " in LOG.read_bytes()


def is_saving() -> bool:
    return any(CHECKPOINTS.glob(".*.partial"))


def fail(cause: str) -> NoReturn:
    sys.exit(f"{cause}:\n{LOG.read_text()[-2000:]}")


def start(command: list[str]) -> subprocess.Popen[bytes]:
    with LOG.open("wb") as log:
        return subprocess.Popen(command, stdout=log, stderr=log)


def wait_until(condition: Callable[[], bool], process: subprocess.Popen[bytes]) -> None:
    while not condition():
        if process.poll() is not None:
            fail("The run ended before it was killed")
        time.sleep(0.0005)


def stop(process: subprocess.Popen[bytes], how: signal.Signals) -> None:
    process.send_signal(how)
    expected_status = -how if how == signal.SIGKILL else 128 + how
    if process.wait() != expected_status:
        fail(f"Exit status {process.returncode} after {how.name}")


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
KILLS: list[Callable[[list[str]], str]] = [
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


def train_to_the_end(command: list[str], name: str) -> Run:
    subprocess.run([*command, f"--name={name}"], check=True, capture_output=True)
    return Run(Path("runs", name, "version_0"))


def require_same(killed: Run, straight: Run) -> None:
    killed_weights = torch.load(killed.last_checkpoint, weights_only=True)["state_dict"]
    straight_weights = torch.load(straight.last_checkpoint, weights_only=True)["state_dict"]
    torch.testing.assert_close(killed_weights, straight_weights, rtol=0, atol=0)
    killed_scores = killed.metrics.drop(columns="wall_seconds")
    straight_scores = straight.metrics.drop(columns="wall_seconds")
    if not killed_scores.equals(straight_scores):
        sys.exit("The weights agree, but metrics.csv does not.")


def soak(kills: int, epochs: int) -> None:
    subprocess.run([*STOCKLSTM, "sample", "synthetic.csv"], check=True, capture_output=True)
    command = [*FIT, f"--trainer.max_epochs={epochs}", f"--patience={epochs - 2}"]
    landed: Counter[str] = Counter()
    for number, kill in enumerate(islice(cycle(KILLS), kills), start=1):
        where = kill([*command, "--name=killed"])
        landed[where] += 1
        print(f"{number}: {where}", flush=True)
    require_same(train_to_the_end(command, "killed"), train_to_the_end(command, "straight"))
    print(f"Identical weights and metrics after {kills} kills: {dict(landed)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--epochs", type=int, default=30, help="raise it if the run ends before the kills do")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        soak(args.kills, args.epochs)


if __name__ == "__main__":
    main()
