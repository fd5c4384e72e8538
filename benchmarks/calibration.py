"""How often the report finds skill in synthetic markets that have none, and in those with a planted signal."""

import shutil
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

import stocklstm
from benchmarks.bench import Bench
from stocklstm import console
from stocklstm.config.settings import Settings
from stocklstm.evaluation.answer import Verdict
from stocklstm.evaluation.baselines import PRIOR
from stocklstm.evaluation.evaluate import Evaluation, evaluate
from stocklstm.evaluation.holdings import Holding
from stocklstm.report.sources import of_run


@dataclass(frozen=True)
class MarketKind:
    frequency: str  # as pandas names it
    stocks: int
    periods: int
    volatility: float  # a typical stock's, in one period
    horizon: int


MARKETS = {
    "daily": MarketKind("B", stocks=100, periods=1200, volatility=0.02, horizon=5),
    "monthly": MarketKind("ME", stocks=200, periods=360, volatility=0.1, horizon=1),
}
NOISE_SEEDS = 25
SIGNAL_SEEDS = 5
FIRST_SEED = 1000  # the report's levels were chosen on the seeds from 0, which would therefore flatter them
SIGNAL = 0.1  # the best possible correlation between a forecast and a stock's own return over the horizon


def calibration(bench: Bench) -> dict[str, Any]:
    results = {}
    for number, (name, varied, signal) in enumerate(product(MARKETS, (False, True), (0, SIGNAL))):
        markets = SIGNAL_SEEDS if signal else NOISE_SEEDS
        counts = {"markets": markets, "log_loss": 0, "rank_ic": 0, "skill": 0, "skill_by_sharpe": 0}
        first_seed = FIRST_SEED + 100 * number
        for seed in range(first_seed, first_seed + markets):
            shutil.rmtree(bench.work / "calibration", ignore_errors=True)
            prices = market(name, varied, signal, seed)
            counts["skill_by_sharpe"] += _evaluated(bench, name, prices, seed, "sharpe").answer.has_skill
            found = _evaluated(bench, name, prices, seed, "rank_ic")
            (by_loss,) = found.evidence.by_loss()
            counts["log_loss"] += by_loss.model_is is Verdict.BETTER
            counts["rank_ic"] += found.evidence.against_chance().model_is is Verdict.BETTER
            counts["skill"] += found.answer.has_skill
        key = f"{name}, {'unequal' if varied else 'equal'} volatility, {'signal' if signal else 'noise'}"
        results[key] = counts
        print(f"  {key}: {counts}", flush=True)
    return results


def market(name: str, varied: bool, signal: float, seed: int) -> pd.DataFrame:
    """All stocks have the same expected return. With a signal, a stock's last shock partly reverses later."""
    kind = MARKETS[name]
    random = np.random.default_rng(seed)
    volatility = kind.volatility * np.exp(0.5 * varied * random.normal(size=kind.stocks))
    shocks = random.normal(size=(kind.periods, kind.stocks))
    # The label begins two periods after the window's last, since label_lag is 1.
    earlier = pd.DataFrame(shocks).shift(2).rolling(kind.horizon).sum().fillna(0).to_numpy()
    strength = signal * kind.horizon**0.5 / np.sqrt(np.sum(np.arange(1, kind.horizon + 1) ** 2))
    own = volatility * (shocks - strength * earlier) - volatility**2 / 2
    common = kind.volatility / 2 * random.normal(size=(kind.periods, 1))
    dates = pd.date_range("1990-01-01", periods=kind.periods, freq=kind.frequency)
    return pd.DataFrame(
        {
            "id": np.tile(range(kind.stocks), kind.periods),
            "date": dates.repeat(kind.stocks),
            "ret": np.expm1(own + common).ravel(),
        }
    )


def _evaluated(bench: Bench, name: str, prices: pd.DataFrame, seed: int, monitor: str) -> Evaluation:
    """Against the class prior alone: whether the model has skill does not depend on the other baselines."""
    folder = bench.work / "calibration"
    options = {
        "seed_everything": seed,
        "monitor": monitor,
        "data.path": prices,
        "data.cache_dir": folder,
        "data.horizon": MARKETS[name].horizon,
        "model.hidden_size": 16,
        "model.num_layers": 1,
        "trainer.default_root_dir": folder,
    }
    with console.muted():
        predictions = of_run(stocklstm.fit("cpu", options), Settings.of("report"))
    holding = Holding.of(predictions.samples.table, predictions.samples.options.label_lag)
    return evaluate(predictions.frame, holding, [predictions.model, PRIOR])
