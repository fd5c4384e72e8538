"""The baselines in a report: what they learn from, that they are fitted once, and that a missing one is named."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import price_frame, saved
from report_helpers import SMALL, planted_features

import stocklstm
from stocklstm.evaluation import baseline_inputs, baseline_models
from stocklstm.reporting import kept_baselines

pytestmark = pytest.mark.usefixtures("figures_only")


@pytest.fixture
def fits(monkeypatch):
    calls = []
    fit = kept_baselines.baseline_forecasts
    monkeypatch.setattr(kept_baselines, "baseline_forecasts", lambda *args: calls.append(1) or fit(*args))
    return calls


def test_they_are_fitted_once_for_all_runs_that_share_the_data_and_the_split(fits):
    options = SMALL | {"data.path": saved(price_frame())}
    first = stocklstm.report(stocklstm.fit(None, options))
    other_model = stocklstm.fit(None, options | {"seed_everything": 1, "model.network": "gru"})
    assert stocklstm.report(other_model).predictions.trees.equals(first.predictions.trees)
    assert len(fits) == 1

    (kept,) = Path("stocklstm_cache").glob("*/baselines-*.parquet")
    kept.write_bytes(kept.read_bytes()[:100])
    (other_model.folder / "test_predictions.parquet").unlink()
    assert stocklstm.report(other_model).predictions.trees.equals(first.predictions.trees)
    changes = [
        {"data.val_start": "2001-04-02", "data.test_start": first.method["first_date"]},
        {"data.scaling": "none"},
    ]
    for change in changes:
        stocklstm.report(stocklstm.fit(None, options | change))
    assert len(fits) == 4


@pytest.mark.parametrize("cap", [500, 4_000_000])
def test_the_trees_learn_from_all_samples_up_to_their_cap(monkeypatch, cap):
    monkeypatch.setattr(baseline_inputs, "TRAINING_SAMPLES", 300)
    monkeypatch.setattr(baseline_models, "MOST_SAMPLES", cap)
    run = stocklstm.fit(None, SMALL | {"data.path": saved(price_frame())})
    samples = run.summary["data"]["labels"]["train"]
    found = stocklstm.report(run).method["baseline_samples"]
    assert found == {"class prior": samples, "logistic regression": 300, "boosted trees": min(cap, samples)}


def test_a_drift_gives_r2_against_zero_but_not_against_the_mean():
    prices = price_frame(periods=200)
    run = stocklstm.fit(
        None, SMALL | {"data.path": saved(prices.assign(ret=prices.ret + 0.02)), "data.target": "return"}
    )
    report = stocklstm.report(run)
    table = report.tables["forecasts"].set_index("forecaster")
    assert table.r2["ridge regression"] > 0.2
    assert abs(table.r2_against_mean["ridge regression"]) < 0.02

    samples = report.predictions
    errors = [np.square(samples.label - samples[name]).sum() for name in ("score", "historical_mean")]
    assert table.r2_against_mean["LSTM"] == pytest.approx(1 - errors[0] / errors[1], abs=1e-5)


def test_a_baseline_that_could_not_be_fitted_is_named():
    """The scores are nearly the labels, and begin on the first date, before which nothing can be learnt."""
    options = planted_features(lambda x: x, label_lag=1)
    options["path"] = saved(pd.read_csv(options["path"]).eval("forward_return = cumret_1d_y"))
    labels = stocklstm.StockDataModule(**options).load().table
    rows = next(labels.chunks(["id", "date", "forward_return"]))[1].to_pandas()
    earned = rows.groupby("id").forward_return.shift(-1)
    scores = saved(rows[["id", "date"]].assign(score=earned.round(2)).dropna(), "scores.csv")
    data = {f"data.{name}": value for name, value in options.items() if name != "look_back"}
    answer = stocklstm.report(scores, overrides=data).answer
    assert answer["has_skill"], answer
    assert not answer["beats_all_baselines"]
    assert answer["headline"].startswith("Partly"), answer
    assert "ridge regression, boosted trees and historical mean could not be fitted" in answer["headline"]
