"""Kill `stocklstm fit` many times, and check that it ends with the weights of a run that was never stopped.

    python scripts/soak.py [--kills 50]

For Linux and macOS. Most kills are SIGKILL: at a random moment, during conversion, or during a save.
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import torch

from stocklstm import Run

FIT = [sys.executable, "-m", "stocklstm", "fit", "--config=v100", "--data.path=synthetic.csv", "--ckpt_path=last"]
FIT += ["--trainer.accelerator=cpu", "--model.dropout=0.1", "--checkpoint_minutes=0.004"]
CACHE, CHECKPOINTS = Path("stocklstm_cache"), Path("runs/killed/version_0/checkpoints")


def converting() -> bool:
    return any(CACHE.glob("*.partial"))


def saving() -> bool:
    return any(CHECKPOINTS.glob(".*.partial"))


def wait_until(condition: Callable[[], bool], process: subprocess.Popen[bytes]) -> None:
    while not condition():
        if process.poll() is not None:
            sys.exit(f"The run ended before it was killed:\n{Path('log').read_text()[-2000:]}")
        time.sleep(0.0005)


def kill_once(command: list[str], aim: str, chance: random.Random) -> str:
    """Returns where the kill landed, judged by what it left behind."""
    if aim == "conversion":
        shutil.rmtree(CACHE, ignore_errors=True)
    with Path("log").open("wb") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
    if aim == "conversion":
        wait_until(converting, process)
        time.sleep(chance.uniform(0, 0.8))
    else:
        wait_until(lambda: b"\nRun " in Path("log").read_bytes(), process)
        time.sleep(chance.uniform(0.3 if aim == "save" else 0, 1.5))
        if aim == "save":
            wait_until(saving, process)
    number = getattr(signal, aim if aim.startswith("SIG") else "SIGKILL")
    process.send_signal(number)
    if process.wait() != (-number if number == signal.SIGKILL else 128 + number):
        sys.exit(f"Exit status {process.returncode} after {number.name}:\n{Path('log').read_text()[-2000:]}")
    if aim == "conversion":
        return "SIGKILL during conversion" if converting() else "SIGKILL just after conversion"
    return "SIGKILL during a save" if aim == "save" and saving() else f"{number.name} while training"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--epochs", type=int, default=30, help="raise it if the run ends before the kills do")
    args, chance = parser.parse_args(), random.Random(0)
    command = [*FIT, f"--trainer.max_epochs={args.epochs}", f"--patience={args.epochs - 2}"]
    aims = ["conversion", "save", "SIGKILL", "SIGTERM", "SIGKILL", "save", "SIGKILL", "SIGINT", "SIGKILL", "SIGKILL"]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        subprocess.run([*FIT[:3], "sample", "synthetic.csv"], check=True, capture_output=True)
        landed: Counter[str] = Counter()
        for kill in range(args.kills):
            landed[where := kill_once([*command, "--name=killed"], aims[kill % len(aims)], chance)] += 1
            print(f"{kill + 1}: {where}", flush=True)
        for name in ("killed", "straight"):
            subprocess.run([*command, f"--name={name}"], check=True, capture_output=True)
        runs = [Run(Path("runs", name, "version_0")) for name in ("killed", "straight")]
        weights = [torch.load(run.last_checkpoint, weights_only=True)["state_dict"] for run in runs]
        torch.testing.assert_close(*weights, rtol=0, atol=0)
        killed, straight = (run.metrics.drop(columns="wall_seconds") for run in runs)
        if not killed.equals(straight):
            sys.exit("The weights agree, but metrics.csv does not.")
        print(f"Identical weights and metrics after {args.kills} kills: {dict(landed)}")


if __name__ == "__main__":
    main()
