"""`predict --start` converts only the end of a file, and gives what the whole table would."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, feature_frame, price_frame, remove_cache, saved
from report_helpers import SMALL

import stocklstm
from stocklstm.ingest import external_sort
from stocklstm.ingest.table import FACTS, Table
from stocklstm.training import predictor

FEATURES = ["ret_2", "ret_60", "excess_20", "volatility_20", "from_high_20", "volume_20", "illiquidity_20", "size"]
MONTHLY_FEATURES = ["ret_3", "momentum_12_1", "excess_12", "volatility_36", "size"]
WINDOWS = {"data.look_back": 5, "data.labels_per_sequence": 8, "data.horizon": 2, "trainer.max_epochs": 1}


def ragged_market(seed, frequency="B", periods=330):
    """A synthetic market in whole ticks, with late listings, leavers, blanks, missing rows and long halts."""
    random = np.random.default_rng(seed)
    prices = price_frame(frequency, stocks=20, periods=periods, seed=seed).drop(columns="ret")
    prices["close"] = (prices.close + 5).round(1)
    prices["volume"] = random.integers(0, 50, len(prices))
    day = prices.groupby("id").cumcount()
    is_kept = random.random(len(prices)) > 0.02
    for stock, first in enumerate(random.integers(periods // 3, periods - 5, 12)):
        is_missing = [day < first, day > first, day.between(first - 100, first)][stock % 3]
        is_kept &= ~((prices.id == stock) & is_missing)
    prices.loc[random.random(len(prices)) < 0.01, "close"] = np.nan
    return prices[is_kept | (prices.id > 16)]


def side_files(prices):
    dates = prices.date.drop_duplicates().sort_values().to_numpy()
    random = np.random.default_rng(0)
    actions = pd.DataFrame({"id": range(20), "date": random.choice(dates, 20), "dividend": 0.2})
    members = pd.DataFrame({"id": range(20), "start": dates[0], "end": [dates[-30], dates[100], *[None] * 18]})
    filings = pd.DataFrame([(stock, date) for stock in range(20) for date in dates[:-70:60]], columns=["id", "date"])
    return {
        "data.actions": saved(actions, "actions.csv"),
        "data.universe": saved(members, "members.csv"),
        "data.join": [{"path": str(saved(filings.assign(book=random.normal(size=len(filings))), "book.csv"))}],
        "data.features": [*FEATURES, "book"],
        "data.min_traded_value": 200,
    }


def case(kind, seed):
    if kind == "monthly":
        return ragged_market(seed, "ME"), {"data.features": MONTHLY_FEATURES, "data.scoring": "shared"}
    if kind == "feature file":
        frame = feature_frame((330, 330, 330, 100, 320, 330), seed).drop(columns="row")
        return frame.sample(frac=0.9, random_state=seed), {"data.horizon": 5, "data.scoring": "shared"}
    prices = ragged_market(seed, "D" if kind == "every day" else "B")
    ranked = {"data.features": FEATURES, "data.target": "rank", "data.scaling": "rank", "data.scoring": "shared"}
    if kind == "side files":
        return prices, side_files(prices)
    return prices, ranked | ({"data.max_gap": None, "data.scaling": "robust"} if kind == "any gap" else {})


def tails():
    tables = [Table.open(facts.parent) for facts in Path("stocklstm_cache").glob(f"*/{FACTS}")]
    return [table for table in tables if table.is_tail]


@pytest.mark.parametrize(
    ("seed", "kind"), list(enumerate(["ranked", "every day", "any gap", "monthly", "feature file", "side files"]))
)
def test_a_tail_gives_the_scores_and_the_messages_of_the_whole_table(seed, kind, command, monkeypatch):
    monkeypatch.setattr(external_sort, "CHUNK_BYTES", 100_000)
    frame, options = case(kind, seed)
    dates = sorted(frame.date.dt.strftime("%F").unique())
    run = stocklstm.fit(None, TINY | WINDOWS | options | {"data.path": saved(frame[frame.date <= dates[-20]])})

    def predict(*words):
        said = command("predict", "--ckpt_path", run.folder, *words)
        said = [line for line in "".join(command.output).splitlines() if re.match(r"warning| *(Doubt|Note)", line)]
        return pd.read_parquet("predictions.parquet"), said

    earlier = f"--start={dates[np.random.default_rng(seed).integers(-70, -30)]}"
    new = f"--data.path={saved(frame, 'new.csv')}"
    for words in ([earlier], [new, "--start=last"], [new, earlier, "--positions", "--top=1"]):
        remove_cache()
        found, said = predict(*words)
        (tail,) = tails()
        assert tail.rows < 0.8 * len(frame)
        with monkeypatch.context() as patch:
            patch.setattr(predictor.Predictor, "wanted", None)
            expected, usually_said = predict(*words)
        pd.testing.assert_frame_equal(found, expected, rtol=0, atol=1e-6)
        assert said == usually_said


def test_each_days_tail_replaces_the_last_and_never_stands_for_the_whole(command):
    prices = price_frame(periods=200)
    run = stocklstm.fit(None, SMALL | {"data.path": saved(prices)})
    predict = ["predict", "--ckpt_path", run.folder, "--data.path=new.csv"]
    for last in sorted(prices.date.unique())[-2:]:
        saved(prices[prices.date <= last], "new.csv")
        assert "Converting" in command(*predict, "--start=last")
    assert "Converting" not in command(*predict, "--start=last")
    assert "Converting" in command(*predict, "--start=2001-08-01")
    assert len(tails()) == 1

    assert "Converting" in command(*predict)
    assert len(pd.read_parquet("predictions.parquet")) == 12 * 198
    assert "Converting" not in command(*predict, "--start=last")


def test_an_average_of_models_that_need_different_tails():
    prices = price_frame(periods=200)
    runs = [stocklstm.fit(None, SMALL | {"data.path": saved(prices), "data.look_back": days}) for days in (3, 9)]
    today = stocklstm.predict(runs, prices, start="last")
    assert len(tails()) == 2
    whole = stocklstm.predict(runs, prices)
    np.testing.assert_allclose(today.score, whole.score[whole.date == whole.date.max()], atol=1e-6)


def test_positions_get_the_returns_and_the_dates_that_they_ask_for(monkeypatch):
    prices = price_frame(periods=400)
    run = stocklstm.fit(None, SMALL | {"data.path": saved(prices)})
    monkeypatch.setattr(predictor, "days_of_history", lambda period: 200)
    stocklstm.predict(run, prices, start="last", positions=True, buffer=0.1, top=2, capital=1e6)
    (tail,) = tails()
    first_scored = tail.calendar[tail.first_scored_day]
    assert str(first_scored) == run.summary["data"]["split"]["test_start"]
    stocks = np.bincount(tail.index["day"])
    assert (stocks[tail.day_from(first_scored - np.timedelta64(200, "D")) :] == 12).all()


@pytest.mark.parametrize("scaling", ["rank", "robust"])
def test_a_shared_score_does_not_depend_on_where_the_file_or_the_range_lies(scaling):
    prices, options = case("ranked", 7)
    options["data.scaling"] = scaling
    run = stocklstm.fit(None, TINY | WINDOWS | options | {"data.path": saved(prices)})
    whole = stocklstm.predict(run).set_index(["date", "id"]).score
    dates = sorted(prices.date.unique())
    for first, last in enumerate(dates[-12:-3]):
        begin = dates[0 if scaling == "rank" else first]  # rounding since the first row orders the ranks of ties
        today = stocklstm.predict(run, prices[prices.date.between(begin, last)], start="last")
        pd.testing.assert_series_equal(today.set_index("id").score, whole[last], rtol=0, atol=1e-6)
