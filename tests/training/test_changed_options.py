"""Resuming with other options: each takes effect, or is refused by name."""

import pandas as pd
import pytest
from helpers import assert_same_weights, curves, saved
from resuming import HARD, ONE_EPOCH, STEPS

from stocklstm import UserError


def test_a_finished_run_says_so_and_continues_when_raised(fit, capsys):
    run = fit()
    finished_bytes = run.last_checkpoint.read_bytes()
    first_epochs = run.summary["epochs"]
    capsys.readouterr()
    fit()
    assert "already stopped early" in capsys.readouterr().out
    assert run.last_checkpoint.read_bytes() == finished_bytes

    fit({"trainer.max_epochs": 20})
    assert "schedule is stretched to the new length and the patience is reset" in capsys.readouterr().out
    assert run.metrics.epoch.tolist() == list(range(run.summary["epochs"]))
    assert run.summary["epochs"] >= first_epochs + HARD["patience"]

    # The stretched schedule has 100 steps. The rate rises for 5 of them, and falls for 95.
    first_new_step = first_epochs * STEPS
    expected_rate = HARD["model.learning_rate"] * (1 - (first_new_step - 5) / 95)
    rates = dict(curves(run.folder)["learning_rate"])
    assert rates[first_new_step] == pytest.approx(expected_rate)


@pytest.mark.parametrize(
    ("limit", "first", "then"),
    [("trainer.max_epochs", 1, 3), ("trainer.max_steps", 7, 14), ("trainer.max_steps", 5, 14)],
)
def test_a_raised_limit_matches_one_long_run(fit, limit, first, then):
    options = {"model.schedule": "constant", "patience": None}
    fit(options | {limit: first})
    resumed = fit(options | {limit: then})
    straight = fit(options | {limit: then}, name="straight")
    assert_same_weights(resumed.last_checkpoint, straight.last_checkpoint)
    assert resumed.metrics.train_loss.equals(straight.metrics.train_loss)


def test_a_limit_that_is_left_out_no_longer_holds(fit):
    fit({"trainer.max_steps": 3, "trainer.max_epochs": 2})
    assert fit({"trainer.max_epochs": 2}).summary["steps"] == 2 * STEPS


def test_changes_take_effect_or_are_refused_by_name(fit, small_file, capsys):
    run = fit(ONE_EPOCH)
    refused = {
        "model.hidden_size": 9,
        "data.look_back": 10,
        "data.batch_size": 99,
        "data.exclude": ["gap"],
        "seed_everything": 5,
    }
    for key, value in refused.items():
        with pytest.raises(UserError, match=f"{key} is"):
            fit({key: value})
    one_row_fewer = saved(pd.read_csv(small_file)[:-1])
    with pytest.raises(UserError, match="trained on other data"):
        fit({"data.path": one_row_fewer})

    fit({"model.learning_rate": 0.0, "trainer.max_epochs": 2, "data.micro_batch_size": 7})
    assert "model.learning_rate from 0.05 to 0.0" in capsys.readouterr().out
    assert_same_weights(run.last_checkpoint, run.last_checkpoint.with_name("previous.ckpt"))
