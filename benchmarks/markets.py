"""What the recipes reach on real markets: their rank IC, and what the optimiser earns with their scores."""

import shutil
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from statistics import mean

import numpy as np
import pandas as pd

import stocklstm
from benchmarks.bench import BEFORE, NOW, Bench
from benchmarks.calibration import FIRST_SEED, market
from benchmarks.tables import measures, one_below_another, table
from stocklstm.common import console
from stocklstm.config.commands import PortfolioOptions
from stocklstm.config.options import DataOptions
from stocklstm.config.settings import Settings
from stocklstm.data.windows.samples import Samples
from stocklstm.evaluation.baselines import MOMENTUM, REVERSAL, RIDGE, TREES
from stocklstm.evaluation.evaluate import Evaluation, evaluate
from stocklstm.evaluation.forecasters import Forecaster, Model
from stocklstm.evaluation.performance import backtest
from stocklstm.evaluation.portfolios import sold_within_data
from stocklstm.evaluation.ranking import rank_ics
from stocklstm.reporting.predictions import Predictions, of_run, with_truth
from stocklstm.reporting.scales import with_its_scales
from stocklstm.runs.run import find_run
from stocklstm.trading.cross_sections import CrossSections
from stocklstm.trading.funds import USUAL_COST_BPS, index_of
from stocklstm.trading.holding import Holding
from stocklstm.trading.market import Market
from stocklstm.trading.optimiser import DEFAULT_SCALE, policy_of
from stocklstm.trading.policies import BY_SCORE, OPTIMAL, Sort

SEEDS = (0, 1, 2)
CAPITALS = (1e6, 1e7, 1e8, 1e9)
RANDOM_SCORES = 8
MOST_TRADED = 200
NOISE_MARKETS = 100
_KINDS = {"long-short": False, "long only": True}


@dataclass(frozen=True)
class Ranking:
    by_market: dict[str, dict[str, list[float]]]  # by forecaster: the rank IC, and that among the most traded

    def markdown(self) -> str:
        header = [
            "test rank IC",
            *self.by_market,
            "mean",
            *(f"{name}, {MOST_TRADED} most traded" for name in self.by_market),
        ]
        rows = []
        for name in next(iter(self.by_market.values()), {}):
            of_all, of_most_traded = zip(*(each[name] for each in self.by_market.values()), strict=True)
            rows.append((name, *(f"{each:.4f}" for each in (*of_all, mean(of_all), *of_most_traded))))
        return table(header, rows)


def ranking(bench: Bench) -> Ranking:
    """The earlier commit's recipe runs on today's code, so that both read the files alike."""
    shutil.rmtree(bench.work / "markets", ignore_errors=True)
    recipes = {"`rank.yaml`": "rank"}
    if bench.before:
        recipes[f"{bench.before}'s `rank.yaml`"] = bench.common_config("rank")
    by_market = {}
    for config in bench.markets:
        found = defaultdict(list)
        for (name, recipe), seed in product(recipes.items(), SEEDS):
            has_baselines = recipe == "rank" and seed == SEEDS[0]
            with console.muted():
                run = find_run(_fitted(bench, recipe, config, seed))
                predictions = of_run(run, Settings.of("report"), baselines=has_baselines)
            found[name].append(_rank_ics(predictions, "score"))
            for baseline in (TREES, RIDGE, REVERSAL, MOMENTUM) if has_baselines else ():
                found[baseline.name].append(_rank_ics(predictions, baseline.key))
        by_market[config.stem] = {name: np.mean(by_seed, axis=0).tolist() for name, by_seed in found.items()}
        print(f"  {config.stem}: {dict(found)}", flush=True)
    return Ranking(by_market)


def _rank_ics(predictions: Predictions, column: str) -> list[float]:
    frame = predictions.frame
    sections = CrossSections(frame["date"])
    traded = predictions.samples.table.traits(frame["end_row"].to_numpy(), ["traded_value"])["traded_value"]
    is_most_traded = sections.rank(-traded).lower < MOST_TRADED
    outcomes = (frame["forward_return"], frame["forward_return"].where(is_most_traded))
    return [float(rank_ics(sections.rank(frame[column]), sections.rank(each)).mean()) for each in outcomes]


@dataclass(frozen=True)
class Earning:
    by_market: dict[str, dict[str, float]]  # each figure's mean over the seeds
    noise_markets_with_skill: int
    seconds_for_1000_dates: float

    def markdown(self) -> str:
        figures = next(iter(self.by_market.values()), {})
        rows = [(name, *(f"{each[name]:.2f}" for each in self.by_market.values())) for name in figures]
        others = {
            f"synthetic markets without a signal, of {NOISE_MARKETS}, that get a yes": str(
                self.noise_markets_with_skill
            ),
            "optimising 1,000 dates of 700 stocks, with the risk model": f"{self.seconds_for_1000_dates:.1f} s",
        }
        return one_below_another(table(("", *self.by_market), rows), measures(others))


def earning(bench: Bench) -> Earning:
    """trade.yaml trains the model of rank.yaml, so this takes the runs of `ranking`."""
    by_market = {}
    for config in bench.markets:
        by_seed = [_earned(_fitted(bench, "rank", config, seed), with_random_scores=seed == SEEDS[0]) for seed in SEEDS]
        by_market[config.stem] = {name: mean(each[name] for each in by_seed if name in each) for name in by_seed[0]}
        print(f"  {config.stem}: {by_seed}", flush=True)
    with console.muted():
        return Earning(by_market, sum(_has_skill(bench, seed) for seed in range(NOISE_MARKETS)), _seconds(bench))


def _fitted(bench: Bench, recipe: str, market_config: Path, seed: int) -> Path:
    """Train a recipe on a market, unless the work folder has that run, and return the run's folder."""
    name = f"{market_config.stem}-{NOW if recipe == 'rank' else BEFORE}-{seed}"
    options = [f"--config={recipe}", f"--config={market_config}", f"--data.cache_dir={bench.cache}"]
    options += [f"--seed_everything={seed}", f"--trainer.accelerator={bench.accelerator}", "--ckpt_path=last"]
    with console.muted():
        return stocklstm.fit(
            None, [*options, f"--trainer.default_root_dir={bench.work / 'markets'}", f"--name={name}"]
        ).folder


def _earned(run: Path, with_random_scores: bool) -> dict[str, float]:
    with console.muted():
        predictions = of_run(find_run(run), Settings.of("report"), baselines=False)
    frame = predictions.frame
    figures = {}
    for kind, is_long_only in _KINDS.items():
        options = PortfolioOptions(long_only=is_long_only)
        with console.muted():
            model = with_its_scales(replace(predictions.model, weighting=OPTIMAL), predictions, options)
        portfolios = _evaluated(frame, predictions.samples, model, options).portfolios
        assert portfolios is not None
        figures[f"{kind}, by score"] = portfolios.of_model[BY_SCORE].sharpe(USUAL_COST_BPS)
        figures[f"{kind}, optimal"] = portfolios.main.sharpe(USUAL_COST_BPS)
        figures[f"{kind}, optimal: % a year"] = 100 * portfolios.main.annual_return(USUAL_COST_BPS)
        for capital in CAPITALS if portfolios.capacity else ():
            figures[f"{kind}, optimal, capital {capital:,.0f}"] = portfolios.capacity[capital].sharpe(USUAL_COST_BPS)
        if with_random_scores:
            among = portfolios.candidates[OPTIMAL]
            scores = np.random.default_rng(0).normal(size=(RANDOM_SCORES, len(frame)))
            policies = [
                policy_of(among, CrossSections(frame["date"]).rank(each), DEFAULT_SCALE, USUAL_COST_BPS)
                for each in scores
            ]
            figures[f"{kind}, random scores, before costs"] = mean(
                backtest(among.schedule, each).sharpe() for each in policies
            )
    return figures


def _evaluated(frame: pd.DataFrame, samples: Samples, model: Forecaster, options: PortfolioOptions) -> Evaluation:
    prices = Market.of(samples.table, frame["end_row"].to_numpy(), samples.options.price_limits)
    holding = Holding(prices, samples.options.label_lag)
    return evaluate(frame, holding, [model], options, index=index_of(options, samples.table))


def _reversal_on(bench: Bench, prices: pd.DataFrame, dates: int) -> tuple[pd.DataFrame, Samples]:
    """Return the last week's reversal as a score of a synthetic market's last dates."""
    path = bench.work / "noise.parquet"
    prices.to_parquet(path)
    samples = Samples(DataOptions(path=str(path), cache_dir=str(bench.cache), features=["ret_5"], target="rank"))
    table = samples.table
    rows = samples.judged_rows(table.calendar[-dates])
    columns = {
        "date": table.calendar[table.index["day"][rows]],
        "score": -table.column("ret_5")[rows],
        "forward_return": table.column("forward_return")[rows + samples.options.label_lag],
    }
    return with_truth(pd.DataFrame(columns), samples, rows), samples


def _has_skill(bench: Bench, seed: int) -> bool:
    frame, samples = _reversal_on(bench, market("daily", bool(seed % 2), 0, FIRST_SEED + seed), dates=250)
    model = Model.named("reversal", predicts_target=False, weighting=OPTIMAL)
    return _evaluated(frame, samples, model, PortfolioOptions()).answer.has_skill


def _seconds(bench: Bench) -> float:
    parts = [market("daily", True, 0, seed) for seed in range(7)]
    prices = pd.concat(part.assign(id=part["id"] + 100 * number) for number, part in enumerate(parts))
    frame, samples = _reversal_on(bench, prices, dates=1006)
    sections = CrossSections(frame["date"])
    holding = Holding(Market.of(samples.table, frame["end_row"].to_numpy(), "none"), 1)
    score = sections.rank(frame["score"])
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        fresh = replace(holding, prices=replace(holding.prices))  # without a fitted risk model
        among = sold_within_data(frame, sections, fresh, Sort(2), OPTIMAL)
        assert among is not None
        backtest(among.schedule, policy_of(among, score, DEFAULT_SCALE, USUAL_COST_BPS))
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds))
