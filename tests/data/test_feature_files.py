import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, feature_frame, loaded, rows_of, saved, table_of, unsplit

import stocklstm
from stocklstm import StockDataModule, UserError
from stocklstm.data.overview import data_facts
from stocklstm.data.read import chunks


def test_short_stocks_are_reported():
    facts = data_facts(unsplit(feature_frame([30, 19, 30])).samples)
    assert (facts["labels"]["train"], facts["stocks_too_short"]) == (18, 1)


def test_no_window_says_why():
    with pytest.raises(UserError, match=r"needs 22 rows of one stock, and the longest stock has 15.*look_back"):
        unsplit(feature_frame([15, 15])).train_dataloader()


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


def test_an_unnamed_index_column_shifts_no_position():
    table = table_of(feature_frame().to_csv(), features=[3, 2])
    assert table.features == ["x", "row"]
    assert table_of(feature_frame().to_csv()).features == ["row", "x"]


@pytest.mark.parametrize("scaling", ["robust", "rank", "none"])
def test_odd_features_give_a_finite_loss_and_are_counted(scaling):
    frame = feature_frame().assign(blank=np.nan, flat=7.0, huge=lambda f: 1e9 + 1000 * f.x, wild=lambda f: f.x)
    frame.loc[[3, 50], "wild"] = [np.inf, -np.inf]
    run = stocklstm.fit(None, TINY | {"data.path": saved(frame), "data.split": "none", "data.scaling": scaling})
    data = run.summary["data"]
    assert np.isfinite(run.metrics.train_loss).all()
    assert data["rules"]["infinite feature values, treated as blank"] == 2
    assert data["rules"]["blank feature values, fed as 0 after scaling"] == 180
    assert [warning.rpartition(": ")[2] for warning in data["warnings"]] == ["blank.", "flat.", "huge."]


@pytest.mark.parametrize("test_value", [2.0, 1000.0])
def test_the_scaler_sees_training_rows_alone(test_value):
    frame = feature_frame([100] * 3)
    frame["x"] = np.where(frame.date < "2020-03-16", frame.PERMNO - 10000.0, test_value)
    data = loaded(StockDataModule(saved(frame), features=["x"], val_start="2020-03-16", test_start="2020-04-20"))
    scaler = data.samples.fitted.scaler
    assert (scaler.center, scaler.scale) == ([2.0], [1.4826])
    assert data.windows().panel.max() == pytest.approx(3 if test_value == 1000 else 1 / 1.4826)


def test_the_original_header_gives_its_36_columns(small_file):
    names = pd.read_csv(small_file, nrows=0).columns
    assert table_of(small_file).features == [names[i] for i in (2, 4, 5, *range(8, 41))]


def test_text_far_down_a_feature_is_an_error_and_a_text_column_is_left_out(monkeypatch):
    monkeypatch.setattr(chunks, "BLOCK_LENGTH", 100)
    frame = feature_frame().assign(name=["123"] * 30 + ["ACME"] * 150).astype({"x": object})
    assert table_of(frame).left_out == {"name": "text"}
    frame.loc[170, "x"] = "oops"
    with pytest.raises(UserError, match=r"data.csv, line 172, column 'x': 'oops' is not a number.*exclude"):
        table_of(frame)


def test_a_future_return_among_the_features_is_warned_of():
    frame = feature_frame([400] * 3)
    frame["cumret_20d_y"] = pd.qcut(frame.x, 3, labels=False)
    (warning,) = table_of(frame).warnings
    assert "'x'" in warning and "'cumret_20d_y'" in warning
    assert table_of(feature_frame([400] * 3)).warnings == []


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


@pytest.mark.parametrize(
    ("rename", "options", "message"),
    [
        ({}, {"label": "cumret_5d_y", "horizon": 20}, "spans 5 days"),
        ({"cumret_5d_y": "dec_y"}, {}, "how many rows 'dec_y' spans. Set --data.horizon"),
        ({"cumret_5d_y": "target"}, {"label": "target"}, "Set --data.horizon"),
        ({}, {"horizon": 20}, "no column 'cumret_20d_y'"),
        ({}, {"features": ["roww"]}, "no column 'roww'.*Did you mean 'row'"),
        ({}, {"exclude": [9]}, "no column at position 9"),
        ({"PERMNO": "firm", "date": "when"}, {}, "data.id_column"),
        ({"cumret_5d_y": "target"}, {}, "no label column"),
        ({"x": "row"}, {}, "2 columns are named 'row'"),
        ({}, {"min_price": 5}, "is for price files"),
    ],
)
def test_column_errors(rename, options, message):
    with pytest.raises(UserError, match=message):
        table_of(feature_frame().rename(columns=rename), **options)


def test_without_dates_only_an_unsplit_run_works():
    frame = feature_frame().drop(columns="date")
    assert unsplit(frame).samples.counts["train"] == 3 * 39
    with pytest.raises(UserError, match="no date column"):
        StockDataModule(saved(frame)).train_dataloader()


def test_crsp_codes_among_the_features():
    frame = feature_frame().assign(RET=["C", "-99", "0.5"] * 60, PERMCO=lambda f: f.PERMNO + 1)
    np.testing.assert_array_equal(rows_of(frame).RET[:3], [np.nan, np.nan, 0.5])
    assert "identifiers or codes: PERMCO" in table_of(frame).warnings[-1]


def test_a_frame_with_categories_and_periods():
    frame = feature_frame()
    typed = frame.astype({"PERMNO": "category", "cumret_5d_y": "category"}).assign(
        date=frame.date.dt.to_period("D"), bin=pd.qcut(frame.x, 3)
    )
    assert StockDataModule(typed).load().table.fingerprint == table_of(frame).fingerprint


def test_a_header_in_words_keeps_its_label():
    table = table_of(feature_frame().rename(columns={"cumret_5d_y": "Cumret 5d Y", "x": "PRC"}))
    assert (table.kind, table.label, table.horizon) == ("feature file", "Cumret 5d Y", 5)
