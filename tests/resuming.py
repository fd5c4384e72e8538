"""A small run that is hard to resume exactly, which the `fit` fixture of tests/training trains."""

import os
import time
from pathlib import Path

import pandas as pd
import torch
from helpers import ROOT, TINY, assert_same_weights, curves, wait_for
from lightning.pytorch import Callback

# It has dropout, a schedule and several micro-batches a step. The learning rate is high so that it stops early.
HARD = TINY | {
    "data.labels_per_sequence": 5,
    "data.batch_size": 280,
    "data.micro_batch_size": 21,
    "model.dropout": 0.2,
    "model.schedule": "linear",
    "model.learning_rate": 0.05,
    "trainer.max_epochs": 6,
    "trainer.log_every_n_steps": 1,
    "patience": 2,
    "ckpt_path": "last",
}
STEPS = 5  # in an epoch
PASSES = 3 * STEPS  # micro-batches in an epoch
MID_SECOND_EPOCH = {"at_pass": PASSES + 7}
ONE_EPOCH = {"trainer.max_epochs": 1}
ONE_STEP_EPOCHS = {"data.batch_size": 4096, "data.micro_batch_size": 4096}
# For a process of its own: this checkout's stocklstm, and the planted callbacks.
PYTHON_PATH = {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}"}


class Pause(Callback):
    """Waits after a step until `stop_at_pause` has acted, so that a signal lands there however busy the machine is."""

    def __init__(self, step: int):
        self.step = step

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step != self.step:
            return
        Path(f"paused_{self.step}").touch()
        deadline = time.monotonic() + 300  # in case the test itself has failed
        while not Path(f"go_on_{self.step}").exists() and time.monotonic() < deadline:
            time.sleep(0.01)


def pause(step):
    return {"class_path": "resuming.Pause", "init_args": {"step": step}}


def stop_at_pause(process, step, stop):
    wait_for(Path(f"paused_{step}").exists, process)
    stop(process)
    Path(f"go_on_{step}").touch()


def content_of(checkpoint):
    return torch.load(checkpoint, weights_only=True)


def assert_same_run(resumed, straight):
    assert_same_weights(resumed.last_checkpoint, straight.last_checkpoint)
    assert_same_weights(resumed.best_checkpoint, straight.best_checkpoint)

    resumed_scores = resumed.metrics.drop(columns="wall_seconds")
    straight_scores = straight.metrics.drop(columns="wall_seconds")
    pd.testing.assert_frame_equal(resumed_scores, straight_scores, check_exact=True)
    assert resumed.metrics.wall_seconds.is_monotonic_increasing

    for key in ("best", "steps", "samples", "epochs", "status"):
        assert resumed.summary[key] == straight.summary[key]

    resumed_curves = curves(resumed.folder)
    straight_curves = curves(straight.folder)
    for tag in ("step_loss", "learning_rate", "train_loss", "val_loss"):
        assert resumed_curves.get(tag) == straight_curves.get(tag)
