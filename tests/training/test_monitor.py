"""What chooses the best checkpoint, ends patience and ranks a sweep."""

import math

import pytest
import torch
from helpers import TINY, curves, feature_frame, price_frame, saved, words

import stocklstm
from stocklstm import StockLSTM
from stocklstm.training.monitor import RankingScores

SMALL = TINY | {"data.look_back": 3, "data.horizon": 2, "data.features": ["ret_1", "ma_5"], "data.scoring": "shared"}


@pytest.fixture
def planted_rank_ic(monkeypatch):
    """Each validation takes its rank IC from the list that this returns."""
    planted = []
    monkeypatch.setattr(RankingScores, "_measure", lambda self, *_: self.values.update(rank_ic=planted.pop(0)))
    return planted


@pytest.mark.parametrize("target", ["classes", "rank", "return"])
def test_validation_gives_the_reports_own_figures(command, target):
    path = saved(price_frame(stocks=20, exits=4))
    options = SMALL | {"data.path": path, "data.target": target, "monitor": "sharpe", "model.cost_bps": 20}
    assert "val_rank_ic" in command("fit", *words(options), "--name=run")
    run = stocklstm.Run("runs/run")
    best = run.summary["best"]
    assert best["val_sharpe"] == pytest.approx(
        run.metrics.val_sharpe.max(), rel=1e-14
    )  # an older pandas misreads the last bit
    assert [value for _, value in curves(run.folder)["val_rank_ic"]] == pytest.approx(run.metrics.val_rank_ic.tolist())

    split = run.summary["data"]["split"]
    scores = stocklstm.predict(run, start=split["val_start"])
    validated = scores[scores.date.isin(sorted(scores.date.unique())[: 18 - 3])]
    assert validated.label.count() == run.summary["data"]["labels"]["val"]
    report = stocklstm.report(
        saved(validated[["id", "date", "score"]], "scores.csv"), overrides={"data.path": path, "data.horizon": 2}
    )
    assert best["val_rank_ic"] == pytest.approx(report.tables["ic"].rank_ic[0], abs=1e-6)
    portfolios = report.tables["portfolios"].set_index(["forecaster", "weighting"])
    assert best["val_sharpe"] == pytest.approx(portfolios.sharpe_net_20bps["scores", "score"], abs=1e-3)


def test_rank_ic_chooses_the_best_and_ends_patience(command, planted_rank_ic):
    planted_rank_ic += [math.nan, 0.01, 0.03, 0.02, math.nan, 0.9]
    options = SMALL | {"data.path": saved(price_frame()), "monitor": "rank_ic", "patience": 2, "trainer.max_epochs": 9}
    printed = command("fit", *words(options), "--name=run")
    assert "2 validations without a higher rank IC" in printed
    assert "epoch 2, val_rank_ic 0.0300" in printed
    run = stocklstm.Run("runs/run")
    assert run.summary["epochs"] == 5
    assert torch.load(run.best_checkpoint, weights_only=True)["global_step"] == run.metrics.step[2]


def test_rank_ic_prunes_and_ranks_a_sweep(planted_rank_ic):
    planted_rank_ic += [0.02, 0.03, 0.04, 0.04, 0.05, 0.06, 0.01]
    search = {"model.hidden_size": [2, 3, 4, 5]}
    sweep = stocklstm.sweep(None, SMALL | {"data.path": saved(price_frame()), "monitor": "rank_ic", "search": search})
    trials = sweep.tables["trials"]
    assert trials.val_rank_ic.tolist() == [0.06, 0.04, 0.03, 0.01]
    assert trials.status.tolist() == ["finished"] * 3 + ["pruned"]
    assert trials.val_loss.between(1, 1.3).all()
    assert sweep.best == {"model.hidden_size": 4}


@pytest.mark.parametrize(
    ("stocks", "monitor", "cause"),
    [(2, "rank_ic", "2 stock(s), too few to rank"), (6, "sharpe", "no column forward_return")],
)
def test_it_falls_back_to_the_loss_and_says_so(command, stocks, monitor, cause):
    options = TINY | {"data.path": saved(feature_frame([90] * stocks)), "data.look_back": 3, "monitor": monitor}
    assert cause in command("fit", *words(options), "--name=run")
    run = stocklstm.Run("runs/run")
    assert run.summary["monitor"] == "loss"
    assert run.summary["best"]["val_loss"] == run.metrics.val_loss.min()


@pytest.mark.parametrize("is_dead", [True, False])
def test_fit_and_the_report_warn_of_ties(command, monkeypatch, is_dead):
    forward = StockLSTM.forward
    if is_dead:  # for the stocks whose latest return is negative
        monkeypatch.setattr(
            StockLSTM, "forward", lambda self, x, scored: forward(self, x, scored) * (x[-scored:, :, :1] > 0)
        )
    printed = command("fit", *words(SMALL), f"--data.path={saved(price_frame())}", "--name=run")
    assert ("one and the same score" in printed) == is_dead
    report = stocklstm.report("runs/run")
    assert any("one and the same score" in note for note in report.notes) == is_dead


def test_a_run_from_before_the_config_changed_resumes_and_fine_tunes_under_it():
    options = {"data.path": saved(price_frame("ME")), "trainer.max_epochs": 1}
    run = stocklstm.fit("gu_kelly_xiu", options | {"model.head_activation": "relu"})
    tuned = stocklstm.fit("gu_kelly_xiu", options | {"init_from": run})
    resumed = stocklstm.fit("gu_kelly_xiu", options | {"ckpt_path": run, "trainer.max_epochs": 2})
    for each in (tuned, resumed):
        assert "head_activation: relu" in (each.folder / "config.yaml").read_text()
