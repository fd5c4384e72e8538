"""`data.train_on=all` learns from every stock that trades, and scores only the eligible."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, feature_frame, price_frame, saved

import stocklstm
from stocklstm import UserError
from stocklstm.config.options import DataOptions
from stocklstm.data.windows import splits
from stocklstm.data.windows.samples import Samples

SMALL = TINY | {"data.look_back": 3, "data.horizon": 2, "data.features": ["ret_1", "ma_5"], "trainer.max_epochs": 1}


def members(ids, start="2000-01-01", end="2030-01-01"):
    return str(saved(pd.DataFrame({"id": ids, "start": start, "end": end}), "members.csv"))


def samples_of(frame, **options):
    return Samples(DataOptions(path=str(saved(frame)), look_back=3, **options))


@pytest.mark.parametrize("kind", ["prices", "features"])
def test_training_is_that_of_the_whole_market_and_the_rest_that_of_the_universe(kind):
    if kind == "prices":
        frame, ids = price_frame(), range(6)
        frame = frame[(frame.id != 9) | ~frame.date.between("2001-04-18", "2001-05-02")]  # a halt into validation
        frame.loc[frame.index[-100], ["ret", "close"]] = np.nan
    else:
        frame, ids = feature_frame([100] * 6), range(10001, 10004)
    whole = samples_of(frame, cache_dir="other")
    narrow = samples_of(frame, universe=members(ids))
    both = Samples(replace(narrow.options, train_on="all"))
    np.testing.assert_array_equal(both.status == splits.TRAIN, whole.status == splits.TRAIN)
    assert both.counts == narrow.counts | {"train": whole.counts["train"]}
    np.testing.assert_array_equal(both.all_end_rows(), narrow.all_end_rows())
    np.testing.assert_array_equal(both.judged_rows(), narrow.judged_rows())
    assert both.fitted.scaler == narrow.fitted.scaler


@pytest.mark.parametrize("target", ["classes", "rank"])
def test_the_other_stocks_labels_are_on_the_scale_of_the_eligible(target):
    frame = price_frame()
    twin = frame[frame.id == 0].assign(id=99)
    samples = samples_of(pd.concat([frame, twin]), universe=members(range(6)), train_on="all", target=target)
    rows = np.flatnonzero(samples.status == splits.TRAIN)
    stock = samples.table.stock_of(rows)
    np.testing.assert_array_equal(samples.labels[rows[stock == 12]], samples.labels[rows[stock == 0]])
    labels = pd.DataFrame({"return": samples.table.column("forward_return")[rows + 1], "label": samples.labels[rows]})
    for _, date in labels.groupby(samples.table.index["day"][rows]):
        assert date.sort_values("return").label.is_monotonic_increasing


@pytest.mark.parametrize("target", ["classes", "rank"])
def test_a_date_without_eligible_stocks_gives_no_ranks_to_learn(target):
    samples = samples_of(price_frame(), universe=members(range(6), "2001-02-01"), train_on="all", target=target)
    days = samples.table.index["day"][samples.status == splits.TRAIN]
    assert samples.table.dates[days.min() + 1] >= "2001-02-01"


def test_training_needs_eligible_stocks_for_its_scaler():
    samples = samples_of(price_frame(), universe=members(range(6), "2001-05-01"), train_on="all", target="return")
    with pytest.raises(UserError, match="training period holds no sample"):
        samples.require_for_training()


@pytest.mark.parametrize("options", [{"data.split": "none"}, {"model.loss": "sharpe", "data.labels_per_sequence": 10}])
def test_a_run_learns_from_all_and_predicts_as_it_would_without(options):
    # Stocks cross this price all the time, which cuts their shared sequences.
    options = SMALL | options | {"data.path": saved(price_frame(stocks=24)), "data.min_price": 19.5}
    narrow = stocklstm.fit(None, options | {"data.scoring": "shared"})
    run = stocklstm.fit(None, options | {"data.scoring": "shared", "data.train_on": "all"})
    assert run.summary["samples"] > 1.3 * narrow.summary["samples"]
    pd.testing.assert_frame_equal(
        stocklstm.predict(run), stocklstm.predict(run, overrides={"data.train_on": "eligible"})
    )


def test_the_baselines_learn_from_the_same_stocks(monkeypatch):
    from stocklstm.reporting import kept_baselines

    learnt_from = []
    real = kept_baselines.baseline_forecasts

    def noting(baselines, inputs, threads):
        learnt_from.append(len(inputs.training.train_rows))
        return real(baselines, inputs, threads)

    monkeypatch.setattr(kept_baselines, "baseline_forecasts", noting)
    options = SMALL | {"data.path": saved(price_frame()), "data.universe": members(range(6))}
    runs = [stocklstm.fit(None, options | {"data.train_on": each}) for each in ("eligible", "all")]
    for run in runs:
        stocklstm.report(run)
    assert learnt_from == [run.summary["data"]["labels"]["train"] for run in runs]
    assert learnt_from[1] == 2 * learnt_from[0]


def test_a_walk_forward_predicts_only_the_eligible(tmp_path):
    options = {"data.path": saved(price_frame()), "data.universe": members(range(6)), "data.train_on": "all"}
    stocklstm.walk_forward(None, SMALL | options | {"folds": 2, "name": "w"})
    study = tmp_path / "runs/w"
    assert set(pd.read_parquet(next(study.glob("**/predictions.parquet"))).id) == set(range(6))
    configs = [path.read_text() for path in study.glob("**/config.yaml")]
    assert len(configs) == 2
    assert all("train_on: all" in config for config in configs)
