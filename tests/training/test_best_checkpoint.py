"""With a decaying rate, an earlier validation is kept only if it is clearly ahead."""

import math

import numpy as np
import pytest
import torch
from helpers import TINY, price_frame, saved, words
from resuming import content_of

import stocklstm
from stocklstm.training.monitor import RankingScores, is_clear_lead

SMALL = TINY | {"data.look_back": 3, "data.horizon": 1, "data.features": ["ret_1", "ma_5"], "model.schedule": "linear"}
DATES = 200


def by_date(mean, seed, noise=0.1, dates=DATES):
    """Two of these differ with a standard error of about a tenth of `noise`."""
    values = np.random.default_rng(seed).normal(0, noise, dates)
    return {str(date): float(value) for date, value in enumerate(values - values.mean() + mean)}


@pytest.fixture
def fit_with(command, monkeypatch):
    """Fit a run whose validations have these rank ICs. Return it, and what it printed."""

    def run(means, options=None, noises=None, first=0):
        planted = iter(list(enumerate(zip(means, noises or [0.1] * len(means), strict=True)))[first:])

        def measure(self, *_):
            seed, (mean, noise) = next(planted)
            self.values["rank_ic"] = mean
            self.by_date["rank_ic"] = by_date(mean, seed, noise)

        monkeypatch.setattr(RankingScores, "_measure", measure)
        fixed = {"data.path": saved(price_frame()), "monitor": "rank_ic", "trainer.max_epochs": len(means)}
        printed = command("fit", *words(SMALL | fixed | (options or {})), "--name=run")
        run = stocklstm.Run("runs/run")
        assert content_of(run.best_checkpoint)["global_step"] == run.summary["best"]["step"]
        return run, printed

    return run


@pytest.mark.parametrize(
    ("means", "schedule", "kept", "leader"),
    [
        ([0.0302, 0.03], "linear", 1, 0),
        ([0.0302, 0.03], "constant", 0, None),
        ([0.08, 0.03], "cosine", 0, None),
        ([0.08, 0.03, 0.075], "linear", 2, 0),
        ([0.03, 0.029, 0.04], "linear", 2, None),
        ([0.06, 0.048, 0.036, 0.024], "linear", 1, 0),  # each step of this slide is within the noise
        ([0.03, math.nan], "linear", 0, None),
    ],
)
def test_which_epoch_is_kept(fit_with, means, schedule, kept, leader):
    run, printed = fit_with(means, {"model.schedule": schedule})
    best = run.summary["best"]
    assert (best["epoch"], best["val_rank_ic"]) == (kept, means[kept])
    assert best.get("leader", {}).get("epoch") == leader
    assert (f"in epoch {leader}, had val_rank_ic {means[0]:.4f}" in printed) == (leader is not None)


def test_a_noisy_leader_does_not_hide_a_clear_loss_against_the_kept_one(fit_with):
    run, _ = fit_with([0.05, 0.049, 0.04], noises=[0.3, 0.001, 0.001])
    assert run.summary["best"]["epoch"] == 1


def test_patience_counts_from_the_leader(fit_with):
    run, _ = fit_with([0.03, 0.029, 0.0295, 0.9], {"patience": 2})
    assert (run.summary["epochs"], run.summary["best"]["epoch"]) == (3, 2)


def test_a_resume_remembers_the_leader(fit_with):
    means = [0.06, 0.052, 0.048, 0.034]
    fit_with(means[:2])
    run, _ = fit_with(means, {"ckpt_path": "last"}, first=2)
    assert (run.summary["best"]["epoch"], run.summary["best"]["leader"]["epoch"]) == (2, 0)


def test_a_best_that_was_stored_without_its_dates_keeps_any_lead(fit_with):
    run, _ = fit_with([0.0302])
    content = content_of(run.last_checkpoint)
    for name in ("best_by_date", "leader_by_date"):
        del content["callbacks"]["RunRecord"]["progress"][name]
    torch.save(content, run.last_checkpoint)
    run, _ = fit_with([0.0302, 0.03], {"ckpt_path": "last"}, first=1)
    assert (run.summary["epochs"], run.summary["best"]["epoch"]) == (2, 0)


@pytest.mark.parametrize(
    "options",
    [
        {"monitor": "loss", "data.scoring": "shared"},
        {"monitor": "loss", "data.target": "rank"},
        {"monitor": "loss", "data.target": "return", "model.loss": "huber"},
        {"monitor": "loss", "model.loss": "sharpe", "data.labels_per_sequence": 10},
        {"monitor": "rank_ic"},
        {"monitor": "sharpe"},
    ],
)
def test_each_figure_is_the_mean_of_its_dates(options):
    path = saved(price_frame(exits=3))
    run = stocklstm.fit(None, SMALL | {"data.path": path, "trainer.max_epochs": 1} | options)
    values = list(content_of(run.last_checkpoint)["callbacks"]["RunRecord"]["progress"]["best_by_date"].values())
    assert len(values) > 10
    assert np.mean(values) == pytest.approx(run.summary["best"][f"val_{options['monitor']}"], rel=1e-5)


def test_the_noise_is_that_of_the_paired_difference():
    shared = by_date(0, seed=0, noise=5)
    other = {date: value + shared[date] for date, value in by_date(-0.03, seed=1).items()}
    assert is_clear_lead(0.03, shared, other, overlap=1)


def test_overlapping_labels_widen_the_noise():
    slow = np.convolve(np.random.default_rng(0).normal(size=1019), np.ones(20), "valid")
    one = dict(enumerate(slow))
    zeros = dict.fromkeys(one, 0.0)
    lead = 6 * slow.std() / len(slow) ** 0.5
    assert is_clear_lead(lead, one, zeros, overlap=1)
    assert not is_clear_lead(lead, one, zeros, overlap=20)


@pytest.mark.parametrize(
    ("dates", "lead", "is_clear"), [(6, 0.05, False), (6, 1, True), (1, 1e-6, True), (1, 0, False)]
)
def test_too_few_dates(dates, lead, is_clear):
    assert is_clear_lead(lead, by_date(lead, 0, dates=dates), by_date(0, 1, dates=dates), overlap=5) == is_clear
