"""Features that must not change in silence, and the runs that were trained before a correction."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, feature_frame, loaded, price_frame, rows_of, saved, table_of, unsplit, words

import stocklstm
from stocklstm import StockDataModule, UserError


@pytest.fixture
def original(small_file):
    """The original 43 columns, none of which is a forward return."""
    return pd.read_csv(small_file).rename(columns={"forward_return": "EXCHANGE"}).assign(EXCHANGE="N")


def inserted(frame, place):
    frame = frame.copy()
    frame.insert(place, "forward_return", 0.01)
    return frame


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.assign(forward_return=0.01),
        lambda f: inserted(f, 2).assign(market_cap=5.0),
        lambda f: f.iloc[:, ::-1],
        lambda f: f.assign(forward_return=0.01, market_cap=5.0).sort_index(axis=1),
        lambda f: f[[f.columns[0], *f.columns[40:0:-1], *f.columns[41:]]],
        lambda f: f.drop(columns="TICKER"),
    ],
)
def test_the_original_file_keeps_its_36_features(original, change):
    assert sorted(table_of(change(original)).features) == sorted(table_of(original).features)
    assert len(table_of(change(original), extra_features=["PRC"]).features) == 37


def as_stored_by_the_first_release(run):
    for path in run.last_checkpoint.parent.glob("*.ckpt"):
        content = torch.load(path, weights_only=True)
        for options in (content["StockDataModule"]["options"], content["datamodule_hyper_parameters"]):
            del options["reading_version"]
        del content["StockDataModule"]["own_features"], content["StockDataModule"]["scaler"]["market_wide"]
        torch.save(content, path)


def test_a_run_stored_with_37_features_keeps_them(command, original):
    options = TINY | {"data.path": saved(original.assign(forward_return=0.01)), "name": "old"}
    run = stocklstm.fit(None, options | {"data.reading_version": 1})
    before = stocklstm.predict(run)
    as_stored_by_the_first_release(run)
    shutil.rmtree("stocklstm_cache")
    assert "PRC" in run.summary["data"]["features"] and stocklstm.predict(run).equals(before)
    output = command("fit", *words(options), "--ckpt_path=last", "--trainer.max_epochs=3")
    assert "Features 37" in output and "keeps the reading" in output and run.summary["epochs"] == 3


def test_a_run_stored_with_exits_as_periods_reports_and_says_so(command):
    options = TINY | {"data.path": saved(price_frame("ME", exits=4)), "data.look_back": 3, "data.horizon": 1}
    run = stocklstm.fit(None, options | {"data.reading_version": 1})
    as_stored_by_the_first_release(run)
    assert "counts as a whole month" in command("report", run.folder)
    assert stocklstm.fit(None, options).summary["data"]["fingerprint"] != run.summary["data"]["fingerprint"]


def test_an_extra_column_wins_over_a_built_in_of_its_name_in_any_file():
    prices = price_frame().assign(size=lambda f: f.id + 0.5)
    assert rows_of(prices, extra_features=["size"])["size"].tolist() == prices["size"].tolist()
    assert "is the built-in one" in " ".join(table_of(prices).warnings)
    run = stocklstm.fit(None, TINY | {"data.path": saved(prices), "data.extra_features": [5]})
    shorter = stocklstm.predict(run, prices[prices.date < "2001-04-01"].iloc[:, ::-1])
    np.testing.assert_allclose(shorter.score, stocklstm.predict(run, end="2001-03-31").score, atol=1e-6)
    with pytest.raises(UserError, match="no column 'size'"):
        stocklstm.predict(run, prices.drop(columns="size"))


def test_rank_scaling_scales_a_market_wide_column_over_time_by_its_training_rows():
    frame = feature_frame([100] * 3).assign(vix=lambda f: f.groupby("PERMNO").cumcount() + 10.0)
    frame.loc[5, "vix"] = np.nan
    options = {"features": ["x", "vix"], "val_start": "2020-03-16", "test_start": "2020-04-20"}
    path = saved(frame)
    ranked, robust = (loaded(StockDataModule(path, scaling=way, **options)) for way in ("rank", "robust"))
    assert ranked.windows().panel[:, 1].equal(robust.windows().panel[:, 1])
    assert len(ranked.windows().panel[:, 0].unique()) == 3


@pytest.mark.parametrize("scaling", ["robust", "rank"])
def test_with_one_stock_the_features_against_the_market_stay_zero(scaling):
    prices = price_frame(stocks=1).assign(ret=lambda f: f.ret / 7)
    data = unsplit(prices, scaling=scaling, thresholds=[0.0], features=["ret_1", "excess_1", "excess_5", "size"])
    assert data.windows().panel[:, 1:].abs().max() < 1e-6 < data.windows().panel[:, 0].std()


def test_our_own_table_gives_the_same_features_and_samples_again():
    first = loaded(StockDataModule(saved(price_frame()), min_price=18))
    again = loaded(StockDataModule(first.samples.table.parquet))
    assert again.samples.features == first.samples.features
    assert again.samples.counts == first.samples.counts and not first.samples.table.index["eligible"].all()


def test_a_users_column_named_eligible_is_no_sign_of_a_price_file(command):
    frame = feature_frame([150] * 4).assign(eligible=1, forward_return=lambda f: f.cumret_5d_y / 100)
    assert "Answer" in command("report", stocklstm.fit(None, TINY | {"data.path": saved(frame)}).folder)


def test_a_row_of_words_is_not_taken_for_the_header():
    rows = "".join(f"7,2020-01-0{day},high,low,open,0.{day},{day % 2}\n" for day in range(1, 9))
    table = table_of(f"Ratings\npermno,when,risk,beta,state,x,target\n{rows}", label="target", horizon=1)
    assert (table.rows, table.features) == (8, ["x"])


@pytest.mark.parametrize(("label", "options", "horizon"), [("dec_y", {"horizon": 2}, 2), ("cumret_20d_y", {}, 20)])
def test_a_lone_label_is_chosen(label, options, horizon):
    table = table_of(feature_frame().rename(columns={"cumret_5d_y": label}), **options)
    assert (table.label, table.horizon) == (label, horizon)
