"""The answer on planted cases, in which it is known whether the model has skill."""

import numpy as np
import pandas as pd
from helpers import table_of

from stocklstm.evaluation.answer import Verdict
from stocklstm.evaluation.baselines import LOGISTIC, PRIOR
from stocklstm.evaluation.evaluate import evaluate
from stocklstm.evaluation.forecasters import Model
from stocklstm.trading.holding import Holding
from stocklstm.trading.market import Market

STOCKS = 150
DAYS = 300


def planted(score, volatility, signal=0.0):
    """The evaluation of a made-up model that ranks by `score`. Its probabilities know only which stocks are calm."""
    random = np.random.default_rng(1)
    rows = STOCKS * DAYS
    frame = pd.DataFrame(
        {
            "id": np.repeat(range(STOCKS), DAYS),
            "date": np.tile(pd.bdate_range("2001", periods=DAYS), STOCKS),
            "x": random.normal(size=rows),
            "noise": random.normal(size=rows),
            "end_row": range(rows),
        }
    )
    frame["sigma"] = np.resize(volatility, STOCKS)[frame.id]
    shocks = random.normal(size=rows) + signal * frame.x
    frame["forward_return"] = np.expm1(frame.sigma * shocks - frame.sigma**2 / 2)
    frame["class"] = frame.groupby("date").forward_return.transform(pd.qcut, 3, labels=False)
    table = table_of(frame[["id", "date", "x", "forward_return"]].assign(cumret_1d_y=frame["class"]))

    middle = frame.groupby("sigma")["class"].transform(lambda classes: (classes == 1).mean())
    frame = frame.assign(p_0=(1 - middle) / 2, p_1=middle, p_2=(1 - middle) / 2, score=frame.eval(score))
    frame = frame.assign(prior_0=1 / 3, prior_1=1 / 3, prior_2=1 / 3)
    frame = frame.assign(logistic_0=1 / 3 - frame.x / 100, logistic_1=1 / 3, logistic_2=1 / 3 + frame.x / 100)
    frame["end_row"] -= 1  # the label is on the row after the window
    frame = frame[frame.date > frame.date.min()].assign(date=lambda rows: rows.date - pd.offsets.BDay())
    holding = Holding(Market.of(table, frame.end_row.to_numpy(), "auto"), lag=1)
    return evaluate(frame, holding, [Model.named("LSTM"), PRIOR, LOGISTIC])


def test_a_lower_log_loss_is_no_skill_and_beats_nothing():
    found = planted("noise", volatility=[0.01, 0.04])
    assert [comparison.model_is for comparison in found.evidence.by_loss()] == [Verdict.BETTER] * 2
    assert not found.answer.has_skill
    assert found.answer.beats == []
    assert found.answer.headline.startswith("No.")
    assert any("log loss is lower" in note and "calm stocks" in note for note in found.notes)


def test_a_rank_ic_from_volatility_alone_is_no_skill():
    found = planted("noise / 1000 - sigma", volatility=[0.05, 0.3])
    assert found.evidence.against_chance().advantage.t > 5
    assert not found.answer.has_skill


def test_a_baseline_that_ranks_as_well_is_not_beaten():
    answer = planted("x + noise / 3", volatility=[0.01, 0.04], signal=0.1).answer
    assert answer.has_skill
    assert answer.beats == ["class prior"]
    assert answer.headline.startswith("Partly")
    assert "logistic regression" in answer.headline
