"""Other runs and files of scores as opponents, and forecasters whose names clash."""

from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from helpers import price_frame, saved
from report_helpers import SMALL, evaluation_json, random_scores

import stocklstm
from stocklstm.evaluation.forecasters import Forecaster, Model, line_up

OWN_NETWORK = """
import torch

class momentum(torch.nn.Module):
    def __init__(self, num_features, **_):
        super().__init__()
        self.layer = torch.nn.Linear(num_features, 4)

    def forward(self, x):
        return self.layer(x)
"""


def rank_ic(frame, column):
    by_date = frame.groupby("date")
    return np.mean([scipy.stats.spearmanr(day[column], day.forward_return).statistic for _, day in by_date])


def annual_long_short(frame, column):
    """Of six stocks a day, each held for a day."""
    by_date = frame.sort_values(column).groupby("date")
    return 252 * (by_date.tail(3).forward_return.mean() - by_date.head(3).forward_return.mean())


def assert_judged_on(found, columns_by_name):
    rank_ics = found.tables["ic"].set_index("forecaster").rank_ic
    returns = found.tables["portfolios"].query("weighting == 'equal'").set_index("forecaster").annual_return
    for name, column in columns_by_name.items():
        assert rank_ics[name] == pytest.approx(rank_ic(found.predictions, column))
        assert returns[name] == pytest.approx(annual_long_short(found.predictions, column))


def test_files_named_like_a_baseline_are_judged_on_their_own_scores():
    prices = price_frame(stocks=6, periods=80)
    late = prices[prices.date > "2001-03-01"]
    ours = random_scores(late, seed=1)
    theirs = random_scores(late, seed=2)
    Path("other").mkdir()
    found = stocklstm.report(
        saved(ours, "momentum.csv"),
        prices,
        against=saved(theirs, "other/momentum.csv"),
        overrides={"data.horizon": 1, "data.features": ["ret_1"]},
    )
    for column, written in (("score", ours), ("rival1", theirs)):
        both = found.predictions[["id", "date", column]].merge(written.rename(columns={"score": "written"}))
        np.testing.assert_allclose(both[column], both.written)
    assert found.method["model"] == "momentum (model)"
    assert_judged_on(found, {"momentum (model)": "score", "momentum": "momentum", "momentum (1)": "rival1"})

    advantage = found.tables["against_baselines"].set_index("baseline").advantage
    frame = found.predictions
    assert advantage["momentum"] == pytest.approx(rank_ic(frame, "score") - rank_ic(frame, "momentum"))


def test_a_network_named_like_a_baseline_is_judged_on_its_own_scores(monkeypatch):
    monkeypatch.syspath_prepend(saved(OWN_NETWORK, "named_like_a_baseline.py").parent)
    network = {"model.network": "named_like_a_baseline.momentum"}
    run = stocklstm.fit(None, SMALL | network | {"data.path": price_frame(stocks=6)})
    found = stocklstm.report(run, overrides=network)
    assert_judged_on(found, {"momentum (model)": "score", "momentum": "momentum"})


def test_names_differ_even_if_a_file_is_named_like_a_renamed_one():
    rivals = [Forecaster("first", "a (2)"), Forecaster("second", "a"), Forecaster("third", "b")]
    found = line_up(Model.named("a"), [Forecaster("baseline", "b")], rivals)
    assert [forecaster.name for forecaster in found] == ["a", "b", "a (2)", "a (2) (2)", "b (3)"]


@pytest.mark.draws
def test_top_costs_dates_legs_and_rivals(command):
    prices = saved(price_frame(stocks=12, periods=200))
    run = stocklstm.fit(None, SMALL | {"data.path": prices, "seed_everything": 0})
    other = stocklstm.fit(None, SMALL | {"data.path": prices, "seed_everything": 1})
    scored = stocklstm.predict(run).dropna().query("id > 0")
    oracle = saved(scored[["id", "date"]].assign(score=scored.forward_return), "=a_$1&.csv")
    options = ["--top", 2, "--groups=4", "--costs", "7.5", "30", "--start=2001-09-03", "--end=2001-09-28"]
    command("report", run.folder, *options, "--against", other.folder, oracle)

    found = evaluation_json(run.folder)
    assert found["method"]["samples"] == 11 * 20
    assert len(found["groups"]) == 4
    by_date = scored[scored.date.between("2001-09-03", "2001-09-28")].sort_values("score").groupby("date")
    long = 252 * by_date.tail(2).forward_return.mean()
    short = -252 * by_date.head(2).forward_return.mean()
    assert [row["annual_return"] for row in found["legs"][:2]] == pytest.approx([long, short])
    ours = found["portfolios"][0]
    assert ours["return_net_7.5bps"] == pytest.approx(long + short - 7.5e-4 * 4 * ours["turnover"] * 252)
    assert {"return_net_30bps", "return_net_20bps"} <= ours.keys()

    verdicts = {(row["baseline"], row["measure"]): row["model_is"] for row in found["against_baselines"]}
    assert verdicts["=a_$1&", "rank IC"] == "worse"
    assert ("default-data/version_1", "log loss") in verdicts

    tables = run.folder / "tables"
    assert {path.stem for path in tables.glob("*.csv")} == {path.stem for path in tables.glob("*.tex")}
    assert r"=a\_\$1\&" in (tables / "ic.tex").read_text()
    assert '"\'=a_$1&, equal"' in (tables / "long_short.csv").read_text()
    assert "need 20 stocks" in command("report", run.folder, "--top=10", status=2)
