"""`stocklstm features`: how each feature ranks stocks by itself, before the test. It loads no torch."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stocklstm.common import console, inputs
from stocklstm.common.errors import UserError
from stocklstm.common.spreadsheets import csv_bytes
from stocklstm.common.storage import stamp, write_bytes
from stocklstm.common.threads import side_by_side
from stocklstm.config.commands import FeaturesOptions
from stocklstm.config.settings import Settings
from stocklstm.data.overview import tell_of_doubts
from stocklstm.data.windows import splits
from stocklstm.data.windows.samples import Samples
from stocklstm.evaluation.feature_ranks import Grid, Order, rank_correlations, rank_ics_by_date
from stocklstm.evaluation.robustness import HORIZONS, OTHER_HORIZONS
from stocklstm.evaluation.statistics import newey_west, p_value
from stocklstm.ingest.table import FEATURE_FILE, Table
from stocklstm.trading.holding import Holding, can_hold_for
from stocklstm.trading.market import Market
from stocklstm.trading.schedule import overlap_lags
from stocklstm.training.python_calls import ConfigSource, Overrides, settings_of_call

LEVEL = 0.05
_MOST_IN_DETAIL = 10  # of the user's own features, on the terminal
_STRONGEST_IN_DETAIL = 3  # if the user has none
_KEYS = (
    *("name", "own", "rank_ic", "t", "p", "p_holm", "verdict"),
    *("coverage", "turnover", "most_similar", "similarity", "by_year", "by_horizon"),
)

Record = dict[str, Any]


@inputs.of_one_command()
def features(config: ConfigSource = None, overrides: Overrides = None) -> pd.DataFrame:
    """Measure each feature before the test, as `stocklstm features` does, and return a row for each.

    Args:
        config: A YAML file, the name of a shipped config such as "cpu", a list of those to stack, or a dict.
        overrides: Options by dotted key, as {"data.path": frame, "trials": 100}, or command-line words.
    """
    records = judge_features(settings_of_call("features", config, overrides))["features"]
    numbers = ["rank_ic", "t", "p", "p_holm", "turnover", "similarity"]
    return pd.DataFrame(records).astype(dict.fromkeys(numbers, float))


def judge_features(settings: Settings) -> dict[str, Any]:
    """Measure and show the features, and return what `--json` prints."""
    output = _output(settings)
    samples = Samples(replace(settings.data.with_absolute_paths(), train_on="eligible"))
    table = samples.table
    rows = _rows_before_test(samples)
    measurer = _Measurer.of(samples, rows)
    records, compared_ranks = zip(*side_by_side(measurer.measure, table.features), strict=True)

    trials = _trials(settings, len(records))
    p_holm = _holm(np.array([record["p"] for record in records]), trials)
    correlations = rank_correlations(list(compared_ranks))
    np.fill_diagonal(correlations, np.nan)
    own = _own_features(samples)
    for record, p, with_others in zip(records, p_holm, correlations, strict=True):
        record |= {"own": record["name"] in own, "p_holm": p, **_most_similar(table.features, with_others)}
        record["verdict"] = _verdict(record)
    ordered = sorted(records, key=lambda record: (not record["own"], *_weakness(record)))

    first_date, last_date = table.calendar[measurer.grid.days[[0, -1]]].astype(str).tolist()
    found = stamp("features") | {
        "source": table.source,
        "synthetic": table.synthetic,
        "outcome": measurer.outcome_name,
        "period": table.period.name,
        "label_span": table.span,
        "label_lag": samples.options.label_lag,
        "first_date": first_date,
        "last_date": last_date,
        "test_start": samples.dates["test_start"],
        "dates": len(measurer.grid.days),
        "samples": len(rows),
        "trials": trials,
        "features": [_plain({key: record[key] for key in _KEYS}) for record in ordered],
    }
    _show(samples, found)
    if output:
        write_bytes(output, csv_bytes(pd.json_normalize(found["features"], sep="_")))
        console.path_item("Saved", output)
    return found


def _output(settings: Settings) -> Path | None:
    output = settings.own_options(FeaturesOptions).output
    if output is None:
        return None
    if config := settings.origin_of("output").file:  # it is meant for another command, whose file would be lost
        console.warn(f"{config}: `stocklstm features` does not use a config's output. Give --output.")
        return None
    path = Path(output).expanduser()
    if path.suffix.lower() != ".csv":
        raise UserError(f"--output is {output}. Give a file that ends in .csv, or print JSON with --json.")
    inputs.declare_outputs([path])
    return path


def _trials(settings: Settings, features: int) -> int:
    trials = settings.own_options(FeaturesOptions).trials
    if trials and trials < features:
        console.warn(f"--trials is {trials}, but {features} features are tested here, and they all count.")
    return max(trials or 0, features)


def _rows_before_test(samples: Samples) -> np.ndarray:
    """Return the end rows of the eligible windows whose labels end before the test."""
    table = samples.table
    if not table.dates:
        raise UserError(f"{table.source}: ranks within a date need a date column. Name it with --data.date_column.")
    split = samples.split
    as_one_period = replace(split, val_start=split.test_start, train_stop=split.val_stop)
    status = splits.assign_windows(table, samples.options, as_one_period)
    splits.require_windows(table, samples.options, status)
    if splits.TRAIN not in status:
        raise splits.empty_period(table, samples.options, samples.dates, "train")
    return np.flatnonzero(status == splits.TRAIN)


def _own_features(samples: Samples) -> set[str]:
    """Return the user's formulas and columns. A feature file's own columns are all it has, so they do not count."""
    table = samples.table
    joined = [name for timing in table.join_timings for name in timing["features"]]
    columns = [] if table.kind == FEATURE_FILE else table.own_features
    return {*(samples.options.formulas or {}), *joined, *columns}


# The figures


@dataclass(frozen=True)
class _Measurer:
    """What all features are measured against."""

    table: Table
    rows: np.ndarray
    grid: Grid
    outcome_name: str
    outcomes: dict[float, Order]  # by horizon, with the label's own among them

    @classmethod
    def of(cls, samples: Samples, rows: np.ndarray) -> "_Measurer":
        table = samples.table
        grid = Grid(table, rows)
        if "forward_return" in table.columns:
            returns = table.column("forward_return")[rows + samples.options.label_lag]
            if not np.isnan(returns).all():
                outcomes = _other_horizons(samples, rows, grid) | {table.span: grid.order(returns)}
                return cls(table, rows, grid, "forward_return", dict(sorted(outcomes.items())))
        return cls(table, rows, grid, "label", {table.span: grid.order(samples.labels[rows])})

    def measure(self, name: str) -> tuple[Record, np.ndarray]:
        """Return a feature's own figures, and the ranks by which it is compared with the others."""
        feature = self.grid.order(self.table.column(name)[self.rows])
        by_horizon = {span: pd.Series(rank_ics_by_date(feature, each)) for span, each in self.outcomes.items()}
        ics = by_horizon[self.table.span]
        dates = int(ics.count())
        overlap = math.ceil(self.table.span)
        lags = overlap_lags(overlap, dates)
        estimate = newey_west(ics, lags)
        years = self.table.calendar[self.grid.days].astype("datetime64[Y]").astype(str)
        record = {
            "name": name,
            "rank_ic": estimate.mean,
            "t": estimate.t,
            "p": 2 * p_value(abs(estimate.t), dates, lags, overlap) if dates else np.nan,
            "coverage": np.count_nonzero(feature.is_known) / len(self.rows),
            "turnover": self.grid.turnover(feature),
            "differs": bool(feature.ranks.any()),
            "by_year": ics.groupby(years).mean().to_dict(),
            "by_horizon": {f"{span:g}": each.mean() for span, each in by_horizon.items()},
        }
        return record, self.grid.compared_ranks(feature)


def _other_horizons(samples: Samples, rows: np.ndarray, grid: Grid) -> dict[float, Order]:
    """Return the returns over the report's other horizons, in a market that ends before the test."""
    table = samples.table
    stop = samples.split.test_start
    usual = HORIZONS.get(table.period.name, OTHER_HORIZONS)
    if table.kind == FEATURE_FILE:
        usual = tuple(round(table.span) * labels for labels in OTHER_HORIZONS)
        stop -= table.horizon if samples.dates["test_start"] else 0  # its rows hold the returns of later days
    market = Market.of(table, rows, "none").before(stop)

    def returns_over(span: int) -> Order:
        return grid.order(Holding(market, samples.options.label_lag, span).forward_returns(rows))

    spans = [span for span in usual if span not in (0, table.span) and can_hold_for(table, span)]
    outcomes = zip(spans, side_by_side(returns_over, spans), strict=True)
    return {span: outcome for span, outcome in outcomes if outcome.is_known.any()}


def _holm(p_values: np.ndarray, trials: int) -> np.ndarray:
    """Adjust p-values by Holm's method. The trials that have none count as failures."""
    order = p_values.argsort()  # NaN comes last
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * (trials - np.arange(len(p_values))))
    return np.minimum(adjusted, 1)


def _most_similar(names: list[str], correlations: np.ndarray) -> Record:
    if np.isnan(correlations).all():
        return {"most_similar": None, "similarity": None}
    nearest = np.nanargmax(np.abs(correlations))
    return {"most_similar": names[nearest], "similarity": correlations[nearest]}


def _verdict(record: Record) -> str:
    if not record["coverage"]:
        return "always blank"
    if not record["differs"]:
        return "same for all stocks"
    if np.isnan(record["rank_ic"]):
        return "too few stocks"
    if np.isnan(record["t"]):
        return "too few dates" if abs(record["rank_ic"]) < 0.999 else "is the outcome"
    if record["p_holm"] < LEVEL:
        return "high wins" if record["rank_ic"] > 0 else "low wins"
    return "may be luck" if record["p"] < LEVEL else "no evidence"


def _weakness(record: Record) -> tuple[bool, float]:
    return bool(np.isnan(record["rank_ic"])), -np.nan_to_num(abs(record["rank_ic"]))


def _plain(value: Any) -> Any:
    """Return the value for JSON, which has no NaN."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, float):
        return None if math.isnan(value) else float(value)
    return value


# The terminal


def _show(samples: Samples, found: dict[str, Any]) -> None:
    table = samples.table
    if samples.options.path is None:
        console.say("NO DATA GIVEN: using the built-in SYNTHETIC sample. Pass --data.path=FILE for your own.")
    test = f"The test, from {found['test_start']}, has no part." if found["test_start"] else "No test is held back."
    dates = f"{found['dates']:,} dates from {found['first_date']} to {found['last_date']}"
    console.item("Samples", f"{found['samples']:,} on {dates}. {test}")
    outcome = "the return" if found["outcome"] == "forward_return" else f"the label {table.label}"
    timing = f"over {table.period.count(table.span)}, from {table.period.count(found['label_lag'])} later"
    console.item("Against", f"{outcome} {timing}. Each p allows for {found['trials']:,} features tried.")
    for warning in table.warnings:
        console.warn(warning)
    tell_of_doubts(samples, with_survivors=not table.synthetic)

    records = found["features"]
    header = ["feature", "verdict", "most like", "corr.", "rank IC", "t", "p", "coverage", "turnover"]
    console.say("\n" + console.table(header, map(_cells, records), text_columns=3))
    own = [record for record in records if record["own"]]
    if own:
        console.say("  * your own")
    detailed = own[:_MOST_IN_DETAIL] or records[:_STRONGEST_IN_DETAIL]
    for key, title in (("by_year", "by year"), ("by_horizon", f"by {table.period.name}s ahead")):
        lines = [[each["name"], *(_text(value, "z.3f") for value in each[key].values())] for each in detailed]
        console.say("\n" + console.table([title, *records[0][key]], lines))
    if len(detailed) < len(records):
        console.say("\n--json and --output=FILE.csv give these rows for every feature.")


def _cells(record: Record) -> list[str]:
    formats = {
        "similarity": "z.2f",
        "rank_ic": "z.4f",
        "t": "z.1f",
        "p_holm": ".3f",
        "coverage": ".0%",
        "turnover": ".0%",
    }
    name = record["name"] + (" *" if record["own"] else "")
    figures = [_text(record[key], spec) for key, spec in formats.items()]
    return [name, record["verdict"], record["most_similar"] or "-", *figures]


def _text(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)
