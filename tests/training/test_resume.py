"""A run that was stopped anywhere ends as one that never was."""

import shutil

import pytest
import torch
from helpers import assert_same_weights, curves, price_frame, remove_cache, saved
from lightning.pytorch import Callback
from planted import Crash
from resuming import MID_SECOND_EPOCH, ONE_STEP_EPOCHS, PASSES, STEPS, assert_same_run, content_of

import stocklstm
from stocklstm import Run

STOPS = {
    "inside the first step": {"at_pass": 0},
    "in the middle of an epoch": MID_SECOND_EPOCH,
    "on an epoch's last batch": {"at_pass": 2 * PASSES - 1},
    "during validation": {"validating_after": 2 * STEPS},
    "a crash just after an epoch": {"at_pass": PASSES, "how": "crash"},
    "a crash before any save": {"at_pass": 8, "how": "crash"},
    "a crash in validation": {"validating_after": 2 * STEPS, "how": "crash"},
}


class CountSteps(Callback):
    steps = 0

    def on_before_optimizer_step(self, *_):
        self.steps += 1


@pytest.mark.parametrize("stop", STOPS)
def test_a_stopped_run_ends_as_if_it_had_not_stopped(fit, straight, stop):
    assert straight.summary["steps_per_epoch"] == STEPS
    assert 2 < straight.summary["epochs"] < 6

    with pytest.raises((KeyboardInterrupt, Crash)):
        fit(interrupt=STOPS[stop])
    last = Run("runs/run/version_0").last_checkpoint
    saved_step = content_of(last)["global_step"] if last.exists() else 0
    assert (saved_step == 0) == (stop == "a crash before any save")

    counted = CountSteps()
    resumed = fit({"trainer.callbacks": [counted]})
    assert resumed.folder.name == "version_0"
    assert counted.steps == straight.summary["steps"] - saved_step
    assert_same_run(resumed, straight)


@pytest.mark.parametrize(
    "options",
    [
        {"trainer.max_steps": 13},
        {"data.split": "none", "trainer.max_epochs": 2},
        {"trainer.val_check_interval": 2, "patience": 5},
        {"trainer.precision": "64-true"},
        {"trainer.check_val_every_n_epoch": 2, "trainer.num_sanity_val_steps": 1, "trainer.max_epochs": 4},
        {"patience": 1, "trainer.min_epochs": 5},
        {"checkpoint_minutes": 0, "trainer.precision": None},
    ],
    ids=str,
)
def test_many_stops_under_other_options(fit, options):
    stops = [
        {"at_pass": 5},
        {"at_pass": PASSES - 1},
        {"at_pass": PASSES + 4, "how": "crash"},
        {"at_pass": 2 * PASSES - 1},
    ]
    for stop in stops:
        with pytest.raises((KeyboardInterrupt, Crash)):
            fit(options, interrupt=stop)
    assert_same_run(fit(options), fit(options, name="straight"))


def test_a_run_moves_with_its_data_and_needs_no_other_option(fit, straight, small_file):
    with pytest.raises(KeyboardInterrupt):
        fit(interrupt=MID_SECOND_EPOCH)
    shutil.move("runs/run/version_0", "moved")
    remove_cache()
    shutil.copy(small_file, "copy.csv")
    options = {"ckpt_path": "moved/checkpoints/last.ckpt", "data.path": "copy.csv", "trainer.accelerator": "cpu"}
    assert_same_run(stocklstm.fit(None, options), straight)


@pytest.mark.parametrize(("limit", "interval"), [(4, 2), (0.8, 0.5)])
def test_limits_count_steps_whatever_the_micro_batch(fit, limit, interval):
    options = {
        "trainer.limit_train_batches": limit,
        "trainer.val_check_interval": interval,
        "trainer.max_epochs": 3,
        "model.dropout": 0,
        "patience": None,
    }
    straight = fit(options, name="straight")
    for first, then in ((21, 500), (500, 21)):
        name = f"from_{first}"
        with pytest.raises(KeyboardInterrupt):
            fit(options | {"data.micro_batch_size": first}, name=name, interrupt={"at_pass": 4})
        resumed = fit(options | {"data.micro_batch_size": then}, name=name)
        assert resumed.metrics.step.tolist() == [4, 8, 12]
        assert [step + 1 for step, _ in curves(resumed.folder)["val_loss"]] == [2, 4, 6, 8, 10, 12]
        assert_same_weights(resumed.last_checkpoint, straight.last_checkpoint, tolerance=1e-4)


def test_each_step_draws_its_own_dropout(fit):
    draws = []

    class NoteDraws(Callback):
        def on_train_batch_end(self, *_):
            draws.append(float(torch.rand(())))

    fit(ONE_STEP_EPOCHS | {"data.shuffle": False, "trainer.max_epochs": 2, "trainer.callbacks": [NoteDraws()]})
    first, second = draws
    assert first != second


def test_a_run_that_drew_its_seed_resumes_with_that_seed(fit):
    def checkpoint_after(epochs):
        run = fit(ONE_STEP_EPOCHS | {"seed_everything": True, "trainer.max_epochs": epochs})
        return content_of(run.last_checkpoint)

    def seed_in(checkpoint):
        return checkpoint["callbacks"]["RunRecord"]["options"]["seed_everything"]

    first = checkpoint_after(1)
    resumed = checkpoint_after(2)
    assert resumed["global_step"] == 2
    assert seed_in(resumed) == seed_in(first)


@pytest.mark.parametrize("loss", ["squared", "sharpe"])
def test_an_ensemble_resumes_exactly_under_each_kind_of_loss(fit, loss):
    options = {
        "data.path": saved(price_frame(stocks=20, exits=4)),
        "data.look_back": 3,
        "data.labels_per_sequence": 14,
        "data.micro_batch_size": None,
        "model.loss": loss,
        "model.ensemble": 2,
        "monitor": "sharpe",
        "trainer.max_epochs": 3,
    }
    with pytest.raises(KeyboardInterrupt):
        fit(options, interrupt={"at_pass": 8})
    assert_same_run(fit(options), fit(options, name="straight"))
