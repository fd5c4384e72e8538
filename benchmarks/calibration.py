"""How often the report finds skill in synthetic markets that have none, and in those with a planted signal."""

import shutil
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import stocklstm
from benchmarks.bench import Bench
from benchmarks.tables import table
from stocklstm.common import console
from stocklstm.config.settings import Settings
from stocklstm.evaluation.answer import SKILL_LEVEL, Verdict
from stocklstm.evaluation.baselines import PRIOR
from stocklstm.evaluation.evaluate import Evaluation, evaluate
from stocklstm.evaluation.statistics import newey_west, t_limit
from stocklstm.reporting.predictions import of_run
from stocklstm.trading.holding import Holding
from stocklstm.trading.market import Market
from stocklstm.trading.schedule import overlap_lags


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
TEST_LENGTHS = [(120, 1), (250, 5), (1000, 5), (250, 21), (1000, 21)]  # the dates, and the label's horizon
PERSISTENCES = (0, 0.9, 1)  # of a stock's score from one date to the next
SIZE_TRIALS = 10_000
SIZE_STOCKS = 20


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


@dataclass(frozen=True)
class Sizes:
    """How often the test of the rank IC at the 1% level rejects, for scores that know nothing."""

    rejected: dict[str, list[float]]  # by the test's dates and horizon, with a share for each of PERSISTENCES

    def markdown(self) -> str:
        header = ("dates, horizon", *(f"autocorrelation {each:g}" for each in PERSISTENCES))
        return table(header, [(key, *(f"{each:.2%}" for each in shares)) for key, shares in self.rejected.items()])


def sizes(bench: Bench) -> Sizes:
    random = np.random.default_rng(FIRST_SEED)
    rejected = {}
    for dates, horizon in TEST_LENGTHS:
        lags = overlap_lags(horizon, dates)
        limit = t_limit(SKILL_LEVEL, dates, lags, horizon)
        shares = []
        for persistence in PERSISTENCES:
            rank_ics = (_rank_ics_of_noise(random, dates, horizon, persistence) for _ in range(SIZE_TRIALS))
            t = np.array([newey_west(each, lags).t for each in rank_ics])
            shares.append(float(np.mean(np.abs(t) > limit) / 2))  # the two tails are alike, so both count
        rejected[f"{dates:,}, {horizon}"] = shares
    return Sizes(rejected)


def _rank_ics_of_noise(random: np.random.Generator, dates: int, horizon: int, persistence: float) -> pd.Series:
    """Return the daily rank IC of autocorrelated scores with overlapping returns, in a small synthetic market."""
    levels = random.normal(size=(dates + horizon, SIZE_STOCKS)).cumsum(axis=0)
    news = random.normal(size=(dates, SIZE_STOCKS))
    news[1:] *= np.sqrt(1 - persistence**2)
    scores = lfilter([1], [1, -persistence], news, axis=0)
    score_ranks, return_ranks = (each.argsort().argsort() for each in (scores, levels[horizon:] - levels[:-horizon]))
    squares = np.square(score_ranks - return_ranks).sum(axis=1)
    return pd.Series(1 - 6 * squares / (SIZE_STOCKS**3 - SIZE_STOCKS))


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
    market = Market.of(predictions.samples.table, predictions.frame["end_row"].to_numpy(), "auto")
    holding = Holding(market, predictions.samples.options.label_lag)
    return evaluate(predictions.frame, holding, [predictions.model, PRIOR])
