"""`stocklstm features`, against a slow version in pandas."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import feature_frame, price_frame, saved, table_of, words
from statsmodels.stats.multitest import multipletests

import stocklstm
from stocklstm.evaluation import feature_ranks
from stocklstm.evaluation.statistics import newey_west
from stocklstm.trading.schedule import overlap_lags

TEST_START = "2002-04-01"
READING = {"features": ["ret_1", "ma_5", "ret_20"], "extra_features": ["idea", "coarse", "vix", "one"], "min_price": 14}
OPTIONS = {f"data.{name}": value for name, value in READING.items()} | {
    "data.look_back": 1,
    "data.test_start": TEST_START,
}


def market():
    """Synthetic prices. `idea` knows a little of the return two days on, and `coarse` has ties. Both have blanks."""
    frame = price_frame(stocks=25, periods=400)
    random = np.random.default_rng(1)
    rows = len(frame)
    idea = frame.groupby("id").ret.shift(-2) + random.normal(0, 0.15, rows)
    return frame.assign(
        idea=idea.where(random.random(rows) > 0.2),
        coarse=pd.Series(random.integers(3, size=rows)).where(random.random(rows) > 0.1),
        vix=frame.date.dt.day,
        one=1.0,
    )


def measured(frame, options=OPTIONS):
    return stocklstm.features(None, options | {"data.path": saved(frame)}).set_index("name")


def slow_ics(values, outcome):
    both = values.notna() & outcome.notna()
    ics = values.where(both).rank(axis=1).corrwith(outcome.where(both).rank(axis=1), axis=1)
    return ics.where(both.sum(axis=1) >= 3).dropna()


def test_the_figures_are_those_of_pandas(monkeypatch):
    monkeypatch.setattr(feature_ranks, "_CELLS_IN_BLOCK", 1000)
    monkeypatch.setattr(feature_ranks, "MOST_COMPARED_DATES", 1000)
    frame = market()
    found = measured(frame)
    rows = pd.read_parquet(table_of(frame, **READING).parquet)
    rows = rows.assign(date=pd.to_datetime(rows.date)).set_index(["date", "id"])
    wide = {name: rows[name].unstack().loc[:"2002-03-31"] for name in rows}
    level = (1 + wide["ret"].astype(float).fillna(0)).cumprod()
    returns = {days: level.shift(-1 - days) / level.shift(-1) - 1 for days in (1, 5, 10, 21, 63)}
    is_sample = wide["eligible"] & returns[5].notna()
    assert 0.5 < is_sample.mean().mean() < 0.95
    values = {name: wide[name].where(is_sample) for name in ("idea", "coarse", "ret_1", "ma_5", "ret_20")}
    ranks = {name: each.rank(axis=1) for name, each in values.items()}

    for name, feature in values.items():
        record = found.loc[name]
        ics = slow_ics(feature, returns[5])
        assert record.rank_ic == pytest.approx(ics.mean(), abs=1e-6)
        assert record.t == pytest.approx(newey_west(ics, overlap_lags(5, len(ics))).t, abs=1e-4)
        assert record.by_year == pytest.approx(ics.groupby(ics.index.strftime("%Y")).mean().to_dict(), abs=1e-6)
        by_horizon = {str(days): slow_ics(feature, each).mean() for days, each in returns.items()}
        assert record.by_horizon == pytest.approx(by_horizon, abs=1e-4)
        assert record.coverage == pytest.approx(feature.count().sum() / is_sample.sum().sum())

        centred = ranks[name].sub(ranks[name].mean(axis=1), axis=0)
        weights = centred.div(centred.abs().sum(axis=1), axis=0).dropna(how="all").fillna(0)
        assert record.turnover == pytest.approx(weights.diff(5).iloc[5:].abs().sum(axis=1).mean() / 2, abs=1e-5)
        alike = pd.Series({other: ranks[name].corrwith(ranks[other], axis=1).mean() for other in ranks}).drop(name)
        assert record.most_similar == alike.abs().idxmax()
        assert record.similarity == pytest.approx(alike[record.most_similar])

    known = found.p.notna()
    assert found.p_holm[known].tolist() == pytest.approx(multipletests(found.p.fillna(1), method="holm")[1][known])
    assert found.index[:4].tolist() == ["idea", "coarse", "vix", "one"]
    assert found.own.tolist() == [True] * 4 + [False] * 3
    assert found.verdict[["idea", "vix", "one"]].tolist() == ["high wins", *["same for all stocks"] * 2]
    assert found.rank_ic[["vix", "one"]].isna().all()


def test_the_tests_prices_have_no_part():
    frame = market()
    other = frame.copy()
    in_test = frame.date >= TEST_START
    for name in ("ret", "idea", "coarse"):
        other.loc[in_test, name] = np.random.default_rng(0).permutation(frame[name][in_test])
    other["close"] = 20 * (1 + other.ret).groupby(other.id).cumprod()
    pd.testing.assert_frame_equal(measured(other), measured(frame), check_exact=True)


def test_a_feature_files_returns_that_reach_into_the_test_have_no_part():
    random = np.random.default_rng(0)
    frame = feature_frame([150] * 8).drop(columns="row")
    frame["forward_return"] = (frame.cumret_5d_y - 1 + random.uniform(-0.5, 0.5, len(frame))) / 50
    other = frame.copy()
    reaches = frame.date >= pd.Timestamp("2020-06-01") - pd.offsets.BDay(5)
    outcome = ["cumret_5d_y", "forward_return"]
    other.loc[reaches, outcome] = frame.loc[reaches, outcome].to_numpy()[::-1]
    found = measured(frame, {"data.test_start": "2020-06-01"})
    assert list(found.by_horizon["x"]) == ["5", "10", "20"]
    pd.testing.assert_frame_equal(measured(other, {"data.test_start": "2020-06-01"}), found, check_exact=True)


def test_without_returns_it_measures_against_the_label():
    frame = feature_frame([100] * 8)
    found = measured(frame, {"data.split": "none", "data.look_back": 1})
    wide = frame.pivot(index="date", columns="PERMNO")
    expected = slow_ics(wide["x"], wide["cumret_5d_y"].shift(-1)).mean()
    assert found.by_horizon["x"] == {"5": pytest.approx(expected, abs=1e-6)}
    assert found.turnover["row"] == pytest.approx(0, abs=1e-6)


def test_the_terminal_json_and_csv_agree(command):
    given = [*words(OPTIONS), f"--data.path={saved(market())}"]
    assert "idea * high wins" in command("features", *given)
    command("features", *given, "--json", "--trials=700", "--output=found.csv")
    found = json.loads(command.output.out, parse_constant=pytest.fail)
    idea = found["features"][0]
    assert (found["format_version"], found["trials"]) == (1, 700)
    assert idea["p_holm"] == pytest.approx(min(1, 700 * idea["p"]))
    written = pd.read_csv("found.csv").iloc[0]
    assert [written.rank_ic, written.by_year_2001] == pytest.approx([idea["rank_ic"], idea["by_year"]["2001"]])


@pytest.mark.parametrize(("stocks", "periods"), [(1, 120), (2, 120), (5, 40)])
def test_a_tiny_file_gets_no_verdict(stocks, periods):
    found = measured(price_frame(stocks=stocks, periods=periods), {"data.target": "return"})
    assert found.t.isna().all()


def test_what_it_refuses(command):
    path = saved(price_frame())
    assert "ends in .csv" in command("features", f"--data.path={path}", "--output=found.json", status=2)
    assert "would be lost" in command("features", f"--data.path={path}", f"--output={path}", status=2)
    undated = saved(feature_frame().drop(columns="date"), "undated.csv")
    assert "need a date column" in command("features", f"--data.path={undated}", "--data.split=none", status=2)
