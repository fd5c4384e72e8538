"""Skill counts only if it could have been traded. All markets here are synthetic."""

import numpy as np
import pandas as pd
import pytest

import stocklstm

pytestmark = pytest.mark.usefixtures("figures_only")

DATES = pd.bdate_range("2020-01-01", periods=160)
DATA = {"data.features": ["ret_1"], "data.horizon": 1}


def as_rows(**matrices):
    """Each is [stocks, days]."""
    stocks = len(next(iter(matrices.values())))
    index = pd.MultiIndex.from_product([range(stocks), DATES], names=["id", "date"])
    return pd.DataFrame({name: values.ravel() for name, values in matrices.items()}, index).reset_index()


def foreseen_jumps(first_move):
    """Scores are noise, but for jumps two days ahead. Each follows a day with `first_move`, on which it is bought."""
    random = np.random.default_rng(0)
    returns = random.normal(0, 0.01, (30, len(DATES)))
    score = random.normal(size=returns.shape)
    is_signal = (np.arange(30)[:, None] + np.arange(len(DATES))) % 6 == 0
    is_bought = np.roll(is_signal, 1, axis=1)
    returns[is_bought] = first_move
    returns[np.roll(is_signal, 2, axis=1)] += 0.04
    return returns, np.where(is_signal, 9, score), is_bought


def test_skill_in_locked_stocks_alone_is_none():
    returns, score, _ = foreseen_jumps(0.1)
    scores, prices = as_rows(score=score), as_rows(ret=returns)
    assert stocklstm.report(scores, prices, overrides=DATA | {"data.price_limits": "none"}).answer["has_skill"]
    answer = stocklstm.report(scores, prices, overrides=DATA).answer
    assert answer["headline"].startswith("No. The model's ranking beats chance, but the trades that could")
    assert not answer["has_skill"]


def test_skill_in_halted_stocks_alone_is_none():
    returns, score, is_bought = foreseen_jumps(0)
    scores, prices = as_rows(score=score), as_rows(ret=returns, volume=1000 * ~is_bought)
    assert stocklstm.report(scores, prices.assign(volume=1000), overrides=DATA).answer["has_skill"]
    answer = stocklstm.report(scores, prices, overrides=DATA).answer
    assert answer["headline"].startswith("No.")
    assert not answer["has_skill"]


def test_skill_must_outlast_a_loss_on_each_stock_that_leaves():
    """The best scores go to stocks that rise in their last four days, and then leave."""
    random = np.random.default_rng(0)
    returns = random.normal(0, 0.005, (160, len(DATES)))
    days_left = np.append(np.arange(8, 148), [999] * 20)[:, None] - np.arange(len(DATES))
    returns[days_left <= 3] += 0.03
    score = np.where(days_left <= 5, 9, random.normal(size=returns.shape))
    rows = as_rows(ret=returns, score=score, days_left=days_left).query("0 <= days_left < 20 or days_left > 500")
    scores, prices = rows[["id", "date", "score"]], rows[["id", "date", "ret"]]

    found = stocklstm.report(scores, prices, overrides=DATA)
    assert found.answer["headline"] == "No. The model's skill is gone if each stock that leaves the file loses 30%."
    assert not found.answer["has_skill"]
    as_traded, _, with_losses = found.tables["markets"].annual_return
    assert with_losses < 0 < as_traded

    mergers = prices.assign(dlret=np.where(rows.days_left == 0, 0.001, np.nan))
    assert stocklstm.report(scores, mergers, overrides=DATA).answer["has_skill"]
