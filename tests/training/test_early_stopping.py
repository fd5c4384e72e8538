"""What ends a run before its last epoch: patience and trainer.max_time, unless trainer.min_epochs outlasts them."""

import pytest
from resuming import ONE_STEP_EPOCHS, content_of

from stocklstm.training.callbacks.record import RunRecord

NO_TIME = {"trainer.max_time": "00:00:00:00"}


@pytest.fixture
def fit_with_losses(fit, monkeypatch):
    """A run of one step an epoch, whose validations give these losses."""

    def run(losses, options):
        real_scores = RunRecord._scores
        remaining = iter(losses)

        def scripted_scores(record, period):
            scores = real_scores(record, period)
            if period == "val":
                scores["val_loss"] = next(remaining)
            return scores

        monkeypatch.setattr(RunRecord, "_scores", scripted_scores)
        return fit(ONE_STEP_EPOCHS | options)

    return run


def test_a_new_best_restores_the_patience_and_stays_the_best_checkpoint(fit_with_losses):
    run = fit_with_losses([2.0, 3.0, 1.0, 3.0, 3.0, 3.0], {"patience": 2})
    assert run.summary["epochs"] == 5
    assert run.summary["best"]["step"] == 3
    assert content_of(run.best_checkpoint)["global_step"] == 3


def test_patience_stops_a_run_as_soon_as_it_has_min_epochs(fit_with_losses):
    run = fit_with_losses([1.0, 2.0, 2.0, 2.0, 2.0, 2.0], {"patience": 1, "trainer.min_epochs": 3})
    assert run.summary["epochs"] == 3


def test_min_epochs_can_be_raised_on_resume(fit):
    assert fit().summary["epochs"] < 6
    assert fit({"trainer.min_epochs": 6}).summary["epochs"] == 6


def test_a_time_limit_says_that_it_ended_the_run(fit, capsys):
    for _start_and_resume in range(2):
        assert fit(NO_TIME).summary["status"] == "stopped"
        assert "trainer.max_time is used up" in capsys.readouterr().out
    assert fit({"trainer.max_time": "00:01:00:00"}).summary["epochs"] > 2
    assert "used up" not in capsys.readouterr().out


def test_min_epochs_outlasts_a_time_limit(fit, capsys):
    run = fit(NO_TIME | {"trainer.max_epochs": 2, "trainer.min_epochs": 2})
    assert run.summary["status"] == "finished"
    assert run.summary["epochs"] == 2
    assert "Stopped: trainer.max_time" not in capsys.readouterr().out
