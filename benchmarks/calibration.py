"""How often the report finds skill in synthetic markets that have none, and in those with a planted signal."""

import shutil
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

import stocklstm
from benchmarks.bench import Bench
from stocklstm import console
from stocklstm.config.settings import Settings
from stocklstm.research.evaluation import evaluate_predictions
from stocklstm.research.holdings import Holding
from stocklstm.research.out_of_sample import out_of_sample

# pandas' frequency, stocks, periods, a stock's typical volatility, and the horizon.
MARKETS = {"daily": ("B", 100, 1200, 0.02, 5), "monthly": ("ME", 200, 360, 0.1, 1)}
NOISE_SEEDS, SIGNAL_SEEDS = 25, 5
FIRST_SEED = 1000  # the report's levels were chosen on the seeds from 0, which would therefore flatter them
SIGNAL = 0.1  # the best possible correlation between a forecast and a stock's own return over the horizon


def calibration(bench: Bench) -> dict[str, Any]:
    results = {}
    for number, (name, varied, signal) in enumerate(product(MARKETS, (False, True), (0, SIGNAL))):
        seeds = FIRST_SEED + 100 * number + np.arange(SIGNAL_SEEDS if signal else NOISE_SEEDS)
        found = [_judged(bench, name, market(name, varied, signal, seed), seed) for seed in seeds.tolist()]
        key = f"{name}, {'unequal' if varied else 'equal'} volatility, {'signal' if signal else 'noise'}"
        results[key] = {"markets": len(found)} | {measure: sum(each[measure] for each in found) for measure in found[0]}
        print(f"  {key}: {results[key]}", flush=True)
    return results


def market(name: str, varied: bool, signal: float, seed: int) -> pd.DataFrame:
    """All stocks have the same expected return. With a signal, a stock's last shock partly reverses later."""
    frequency, stocks, periods, typical, horizon = MARKETS[name]
    random = np.random.default_rng(seed)
    volatility = typical * np.exp(0.5 * varied * random.normal(size=stocks))
    shocks = random.normal(size=(periods, stocks))
    # The label begins two periods after the window's last, since label_lag is 1.
    earlier = pd.DataFrame(shocks).shift(2).rolling(horizon).sum().fillna(0).to_numpy()
    strength = signal * horizon**0.5 / np.sqrt(np.sum(np.arange(1, horizon + 1) ** 2))
    own = volatility * (shocks - strength * earlier) - volatility**2 / 2
    returns = np.expm1(own + typical / 2 * random.normal(size=(periods, 1)))
    dates = pd.date_range("1990-01-01", periods=periods, freq=frequency)
    return pd.DataFrame({"id": np.tile(range(stocks), periods), "date": dates.repeat(stocks), "ret": returns.ravel()})


def _judged(bench: Bench, name: str, prices: pd.DataFrame, seed: int) -> dict[str, int]:
    folder = bench.work / "calibration"
    shutil.rmtree(folder, ignore_errors=True)
    options = {"data.cache_dir": folder, "trainer.default_root_dir": folder, "seed_everything": seed}
    options |= {"data.horizon": MARKETS[name][-1], "model.hidden_size": 16, "model.num_layers": 1}
    with console.muted():
        frame, data = out_of_sample(stocklstm.fit("cpu", options | {"data.path": prices}), Settings.of("report"))
    found = evaluate_predictions(frame, Holding(data.samples.table, data.options.label_lag))
    better = found.tables["against_baselines"].set_index(["baseline", "measure"]).model_is["class prior"] == "better"
    return {
        "log_loss": int(better["log loss"]),
        "rank_ic": int(better["rank IC"]),
        "skill": int(found.answer["has_skill"]),
    }
