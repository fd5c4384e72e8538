"""Which columns and rows of a feature file are used."""

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, feature_frame, loaded, price_frame, rows_of, saved, table_of, unsplit

import stocklstm
from stocklstm import StockDataModule, UserError
from stocklstm.data.overview import data_facts
from stocklstm.ingest.read import chunks


def test_an_unnamed_index_column_shifts_no_position():
    table = table_of(feature_frame().to_csv(), features=[3, 2])
    assert table.features == ["x", "row"]
    assert table_of(feature_frame().to_csv()).features == ["row", "x"]


def test_text_far_down_a_feature_is_an_error_and_a_text_column_is_left_out(monkeypatch):
    monkeypatch.setattr(chunks, "BLOCK_LENGTH", 100)
    frame = feature_frame().assign(name=["123"] * 30 + ["ACME"] * 150).astype({"x": object})
    assert table_of(frame).left_out == {"name": "text"}
    frame.loc[170, "x"] = "oops"
    with pytest.raises(UserError, match=r"data.csv, line 172, column 'x': 'oops' is not a number.*exclude"):
        table_of(frame)


def test_crsp_codes_among_the_features():
    frame = feature_frame().assign(RET=["C", "-99", "0.5"] * 60, PERMCO=lambda f: f.PERMNO + 1)
    np.testing.assert_array_equal(rows_of(frame).RET[:3], [np.nan, np.nan, 0.5])
    assert "identifiers or codes: PERMCO" in table_of(frame).warnings[-1]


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


def test_excluding_every_feature_is_refused():
    with pytest.raises(UserError, match="no numeric column is left"):
        table_of(feature_frame(), exclude=["row", "x"])


def test_a_row_of_words_is_not_taken_for_the_header():
    rows = "".join(f"7,2020-01-0{day},high,low,open,0.{day},{day % 2}\n" for day in range(1, 9))
    table = table_of(f"Ratings\npermno,when,risk,beta,state,x,target\n{rows}", label="target", horizon=1)
    assert (table.rows, table.features) == (8, ["x"])


def test_a_frame_with_categories_and_periods():
    frame = feature_frame()
    typed = frame.astype({"PERMNO": "category", "cumret_5d_y": "category"}).assign(
        date=frame.date.dt.to_period("D"), bin=pd.qcut(frame.x, 3)
    )
    assert StockDataModule(typed).load().table.fingerprint == table_of(frame).fingerprint


def test_our_own_table_gives_the_same_features_and_samples_again():
    first = loaded(StockDataModule(saved(price_frame()), min_price=18))
    again = loaded(StockDataModule(first.samples.table.parquet))
    assert again.samples.features == first.samples.features
    assert again.samples.counts == first.samples.counts and not first.samples.table.index["eligible"].all()


def test_a_users_column_named_eligible_is_a_feature_and_filters_nothing():
    frame = feature_frame([150] * 4)
    frame["eligible"] = frame.index % 2
    frame["forward_return"] = np.random.default_rng(1).normal(0, 0.02, len(frame))

    table = table_of(frame)
    assert table.features == ["row", "x", "eligible"]
    np.testing.assert_array_equal(table.column("eligible"), frame.eligible)
    assert table.index["eligible"].all()

    run = stocklstm.fit(None, TINY | {"data.path": saved(frame)})
    judged = stocklstm.report(run).predictions
    frame["next_days"] = frame.groupby("PERMNO").forward_return.shift(-1)  # the trade comes a day later
    judged = judged.merge(frame[["PERMNO", "date", "eligible", "next_days"]].rename(columns={"PERMNO": "id"}))
    assert len(judged) == run.summary["data"]["labels"]["test"]
    assert set(judged.eligible) == {0, 1}
    np.testing.assert_allclose(judged.forward_return, judged.next_days, rtol=1e-6)


def test_short_stocks_are_reported():
    facts = data_facts(unsplit(feature_frame([30, 19, 30])).samples)
    assert (facts["labels"]["train"], facts["stocks_too_short"]) == (18, 1)


def test_no_window_says_why():
    with pytest.raises(UserError, match=r"needs 22 rows of one stock, and the longest stock has 15.*look_back"):
        unsplit(feature_frame([15, 15])).train_dataloader()


def test_without_dates_only_an_unsplit_run_works():
    frame = feature_frame().drop(columns="date")
    assert unsplit(frame).samples.counts["train"] == 3 * 39
    with pytest.raises(UserError, match="no date column"):
        StockDataModule(saved(frame)).train_dataloader()


def test_a_column_that_is_named_for_a_role_is_used_or_refused():
    frame = feature_frame().assign(last=7.0)
    assert set(table_of(frame, columns={"close": "last"}).traits(slice(None), ["price"])["price"]) == {7}
    with pytest.raises(UserError, match=r"columns\.adj_close is for price files"):
        table_of(frame, columns={"adj_close": "last"})
