"""Targets, losses and metrics, and what a new objective gets to see."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
import torch
from helpers import TINY, loaded, price_frame, saved, table_of
from scipy.stats import rankdata

import stocklstm
from stocklstm import StockDataModule, StockLSTM, UserError
from stocklstm.data.batches.batch import RowIndex
from stocklstm.model import objectives
from stocklstm.model.metrics import ClassMetrics
from stocklstm.model.objectives import ScoredBatch

SMALL = TINY | {"data.look_back": 4, "data.horizon": 2, "data.features": ["ret_1", "ma_5"]}


class Demeaned(objectives.SquaredError):
    """The squared error of labels less their date's mean in the micro-batch, on batches that it sizes itself."""

    loss = "huber"  # the options have listed their choices already, so it takes the place of one
    shown_metrics = ("train_r2",)

    def training_plan(self, planner):
        return replace(planner, batch_size=100).single_sequences()

    def summed_loss(self, batch):
        is_real = ~batch.labels.isnan()
        labels = batch.labels[is_real] / self.scale
        dates = batch.dates()[is_real]
        date_means = torch.bincount(dates, labels) / torch.bincount(dates)
        return (batch.outputs[is_real][:, 0] - (labels - date_means[dates])).square().sum()

    def columns(self, predictions):
        return super().columns(predictions) | {"is_long": predictions[:, 0] > 0}


@pytest.mark.parametrize(("labels_per_sequence", "scoring"), [(1, "exact"), (7, "shared")])
def test_a_new_objective_sees_each_labels_date_and_stock(monkeypatch, capsys, labels_per_sequence, scoring):
    seen = []

    class Watched(Demeaned):
        def summed_loss(self, batch):
            assert batch.dates().shape == batch.stocks().shape == batch.labels.shape == batch.outputs.shape[:2]
            columns = {"day": batch.dates(), "stock": batch.stocks(), "label": batch.labels}
            seen.append(pd.DataFrame({name: values.flatten().numpy() for name, values in columns.items()}))
            return super().summed_loss(batch)

    monkeypatch.setattr(objectives, "ALL_OBJECTIVES", (Watched,))
    prices = price_frame(exits=2)
    options = {
        "data.path": prices,
        "data.target": "return",
        "data.labels_per_sequence": labels_per_sequence,
        "data.scoring": scoring,
        "data.val_stride": 1,
        "model.loss": "huber",
    }
    run = stocklstm.fit(None, SMALL | options)
    predicted = stocklstm.predict(run)

    served = pd.concat(seen).dropna()
    counts = run.summary["data"]["labels"]
    assert len(served) == 2 * (counts["train"] + counts["val"])
    dates = np.unique(prices.date)[served.day]
    ids = np.unique(prices.id)[served.stock]
    label_in_table = predicted.set_index(["id", "date"]).label
    np.testing.assert_array_equal(served.label, label_in_table[list(zip(ids, dates, strict=True))])

    assert run.metrics.step[0] == np.ceil(counts["train"] / 100)
    assert run.metrics.train_loss[1] < run.metrics.train_loss[0]
    assert "train_r2" in capsys.readouterr().out
    assert predicted.is_long.equals(predicted.score > 0)


@pytest.mark.parametrize(("target", "loss"), [("classes", "squared"), ("rank", "squared"), ("return", "huber")])
def test_a_loss_that_needs_no_dates_never_looks_them_up(price_file, monkeypatch, target, loss):
    monkeypatch.delattr(RowIndex, "_day_of_row")
    monkeypatch.delattr(RowIndex, "_stock_starts")
    data = StockDataModule(price_file, target=target, look_back=4, features=["ret_1"])
    model = StockLSTM(hidden_size=4, num_layers=1, kernel="torch", loss=loss, **data.model_arguments())
    assert model.summed_loss(next(iter(data.train_dataloader())), model.train_scores) > 0


def test_classes_refuse_a_loss_for_numbers():
    with pytest.raises(UserError, match=r"model\.loss is for a rank or a return"):
        StockLSTM(loss="huber", num_features=2, num_classes=3)


@pytest.mark.parametrize(("loss", "expected"), [("squared", 0.25 + 9), ("huber", 0.25 + 5)])
def test_the_losses_skip_padding(loss, expected):
    outputs = torch.tensor([[[1.0], [0.0], [7.0]]], requires_grad=True)
    batch = SimpleNamespace(y=torch.tensor([[0.05, 0.3, torch.nan]]))
    objective = objectives.choose_objective(loss, num_classes=1, scale=0.1)
    found = objective.summed_loss(ScoredBatch(outputs, batch))
    found.backward()
    assert found.item() == pytest.approx(expected)
    assert outputs.grad[0, 2] == 0


def test_class_metrics_match_scikit_learn_over_uneven_batches():
    torch.manual_seed(0)
    logits = torch.randn(500, 4)
    labels = torch.randint(-1, 4, (500,))
    logits[labels == 2, 2] += 1
    metrics = ClassMetrics(4)
    for part, truth in zip(logits.split([7, 400, 93]), labels.split([7, 400, 93]), strict=True):
        metrics.update(part, truth, torch.nn.functional.cross_entropy(part, truth, ignore_index=-1, reduction="sum"))

    logits = logits[labels >= 0]
    labels = labels[labels >= 0]
    expected = {
        "loss": sklearn.metrics.log_loss(labels, logits.double().softmax(1)),
        "accuracy": sklearn.metrics.accuracy_score(labels, logits.argmax(1)),
        "mcc": sklearn.metrics.matthews_corrcoef(labels, logits.argmax(1)),
    }
    assert {name: float(value) for name, value in metrics.compute().items()} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("target", ["rank", "return"])
def test_a_numeric_target_is_the_forward_return_or_its_rank_and_validation_scores_it(target):
    prices = price_frame(exits=2)
    run = stocklstm.fit(None, SMALL | {"data.path": prices, "data.target": target, "data.scoring": "shared"})
    found = stocklstm.predict(run).dropna()
    growth = 1 + prices.pivot(index="date", columns="id", values="ret")
    forward = (growth.shift(-2) * growth.shift(-3).fillna(1) - 1).iloc[:-3].stack().dropna()
    if target == "rank":
        forward = forward.groupby("date").transform(lambda day: ((2 * rankdata(day) - 1) / len(day) - 1) * 3**0.5)
    np.testing.assert_allclose(found.label, forward[list(zip(found.date, found.id, strict=True))], atol=1e-6)
    assert list(found.columns[:4]) == ["id", "date", "score", "label"]

    split = run.summary["data"]["split"]
    first_purged = growth.index[growth.index.get_loc(split["test_start"]) - 3]
    validation = found[(found.date >= split["val_start"]) & (found.date < first_purged)]
    r2 = 1 - ((validation.label - validation.score) ** 2).sum() / (validation.label**2).sum()
    assert run.summary["best"]["val_r2"] == pytest.approx(r2, abs=1e-5)


def test_a_feature_files_numeric_label():
    frame = price_frame().rename(columns={"ret": "cumret_1d_y"}).drop(columns="close")
    returns = frame.cumret_1d_y
    with pytest.raises(UserError, match=r"data\.target"):
        table_of(frame)
    samples = loaded(StockDataModule(saved(frame), target="return", label_lag=0, look_back=1)).samples
    np.testing.assert_allclose(samples.labels, returns, rtol=1e-6)
    np.testing.assert_allclose(samples.table.column("forward_return"), returns, rtol=1e-6)

    with_classes = frame.assign(forward_return=returns, cumret_1d_y=1 * (returns > 0))
    np.testing.assert_allclose(table_of(with_classes, target="return").column("cumret_1d_y"), returns, rtol=1e-6)
    in_percent = frame.assign(cumret_1d_y=100 * returns)
    assert "forward_return" not in table_of(in_percent, target="return").columns
