"""The label of a feature file, and its forward return."""

import numpy as np
import pytest
import torch
from helpers import TINY, feature_frame, rows_of, saved, table_of

import stocklstm
from stocklstm import StockDataModule, UserError


@pytest.mark.parametrize(
    ("spelled", "option", "classes"),
    [
        (["-1", "0", "1"], None, [-1, 0, 1]),
        (["1.0", "2.0", "3.0"], None, [1, 2, 3]),
        (["2", "9", "10"], None, [2, 9, 10]),
        (["down", "Flat", "UP"], ["down", "flat", "up"], ["down", "flat", "up"]),
        (["sell", "none", "buy"], ["sell", "none", "buy"], ["sell", "none", "buy"]),
    ],
)
def test_classes_are_in_order_and_saved_with_the_model(spelled, option, classes):
    frame = feature_frame()
    path = saved(frame.assign(cumret_5d_y=np.array(spelled)[frame.cumret_5d_y]))
    assert table_of(path, classes=option).index["label"].tolist() == frame.cumret_5d_y.tolist()
    run = stocklstm.fit(None, TINY | {"data.path": path, "data.classes": option, "data.split": "none"})
    assert torch.load(run.last_checkpoint, weights_only=True)["StockDataModule"]["classes"] == classes


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (np.linspace(0.013, 0.9, 180), {}, r"line 2, column 'cumret_5d_y': the label 0.013 is not a class"),
        (["up", "down"] * 90, {}, r"line 2, column 'cumret_5d_y'.*data.classes"),
        ([0, 1, 7] * 60, {"classes": [0, 1]}, r"line 4.*'7' is none of"),
        (range(180), {}, "more than 100 different labels"),
        ([1] * 180, {}, "only the class 1"),
    ],
)
def test_labels_that_are_not_classes(labels, options, message):
    with pytest.raises(UserError, match=message):
        table_of(feature_frame().assign(cumret_5d_y=labels), **options)


def test_blank_labels_are_not_trained_on_but_are_predicted():
    frame = feature_frame([40, 40]).astype({"cumret_5d_y": float})
    frame.loc[frame.groupby("PERMNO").tail(5).index, "cumret_5d_y"] = np.nan
    run = stocklstm.fit(None, TINY | {"data.path": saved(frame), "data.split": "none"})
    predictions = stocklstm.predict(run)
    assert run.summary["data"]["labels"]["train"] == 2 * (35 - 21)
    assert len(predictions) == 2 * (40 - 20)
    assert predictions.groupby("id").tail(6).label.isna().all()


@pytest.mark.parametrize(("label", "options", "horizon"), [("dec_y", {"horizon": 2}, 2), ("cumret_20d_y", {}, 20)])
def test_a_lone_label_is_chosen(label, options, horizon):
    table = table_of(feature_frame().rename(columns={"cumret_5d_y": label}), **options)
    assert (table.label, table.horizon) == (label, horizon)


def test_a_header_in_words_keeps_its_label():
    table = table_of(feature_frame().rename(columns={"cumret_5d_y": "Cumret 5d Y", "x": "PRC"}))
    assert (table.kind, table.label, table.horizon) == ("feature file", "Cumret 5d Y", 5)


def test_forward_returns_that_cannot_be_returns():
    frame = feature_frame().assign(forward_return=[-99, -1, np.inf, 0.5] * 45)
    np.testing.assert_array_equal(rows_of(frame).forward_return[:4], [np.nan, -1, np.nan, 0.5])
    assert table_of(frame).counts["forward returns below -1 or infinite, read as missing"] == 90
    with pytest.raises(UserError, match="'forward_return' seems to be in per cent"):
        table_of(frame.assign(forward_return=3 * frame.x))


def test_the_forward_return_is_stored_and_never_a_feature():
    frame = feature_frame().assign(fwd=0.01)
    options = {"columns": {"forward_return": "fwd"}}
    assert table_of(frame, **options).features == ["row", "x"]
    assert rows_of(frame, **options).forward_return.tolist() == pytest.approx([0.01] * 180)
    with pytest.raises(UserError, match="'fwd' is the forward return"):
        table_of(frame, features=["fwd"], **options)


@pytest.mark.parametrize("target", ["classes", "rank"])
@pytest.mark.parametrize("code", [-99, 9, -1])
def test_a_code_for_a_blank_label_is_refused_until_the_cells_are_empty(code, target):
    frame = feature_frame()
    is_last = frame.groupby("PERMNO").cumcount() >= 55
    options = {"split": "none", "target": target}
    with pytest.raises(UserError, match=f"'cumret_5d_y' is {code} on 15 of its rows.*\n.*blank_code"):
        StockDataModule(saved(frame.assign(cumret_5d_y=frame.cumret_5d_y.mask(is_last, code))), **options).load()
    StockDataModule(saved(frame.assign(cumret_5d_y=frame.cumret_5d_y.mask(is_last))), **options).load()


@pytest.mark.parametrize("classes", [[-1, 0, 1], range(10), range(-9, 10), range(100), [-1, 1], [1, 5, 9], [2, 9, 10]])
def test_ordinary_classes_are_no_codes(classes):
    assert table_of(feature_frame().assign(cumret_5d_y=np.resize(classes, 180))).doubts == []


def test_a_label_that_only_looks_like_a_return_is_in_doubt_until_it_is_named_as_one():
    frame = feature_frame().drop(columns="cumret_5d_y")
    returns = np.random.default_rng(1).normal(0, 0.03, len(frame))
    options = {"target": "rank", "horizon": 5}
    assert table_of(frame.assign(ret_y=returns), **options).doubts == []
    (doubt,) = table_of(frame.assign(score_y=returns), **options).doubts
    assert "--data.columns.forward_return=score_y" in doubt.finding
    named = rows_of(frame.assign(score_y=returns), columns={"forward_return": "score_y"}, **options)
    np.testing.assert_allclose(named.forward_return, returns, rtol=1e-6)
    assert table_of(frame.assign(score_y=returns), columns={"forward_return": "score_y"}, **options).doubts == []
