"""The built-in features, as formulas. To add one, list it in a set, and give it a row in docs/features.md."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from stocklstm.ingest.formulas.graph import Graph, Node
from stocklstm.ingest.history import NEEDS
from stocklstm.ingest.periods import Period

STANDARD = "standard"
BAR_ROLES = ("open", "high", "low")


@dataclass(frozen=True)
class Feature:
    """A built-in feature. Its formula may name the inputs of history.py, and other built-in features."""

    meaning: str
    formula: str
    has_heavy_tails: bool = False  # it is scaled by its extremes, so that clipping spares those

    @cached_property
    def needs(self) -> tuple[str, ...]:
        """The roles of the columns that it needs besides `ret`."""
        graph = Graph()
        columns = graph.formula("", self.formula, lambda name, _: built_in_node(graph, name)).columns
        return tuple(dict.fromkeys(role for column in NEEDS if column in columns for role in NEEDS[column]))


def _family(name: str, spans: list[int], meaning: str, formula: str) -> dict[str, Feature]:
    """Return a feature for each span, such as ma_5 and ma_20.

    In the formula, {n} is the span, and {window} is that with the rule that half its rows must have a value.
    """
    return {
        f"{name}_{n}": Feature(meaning.format(n), formula.format(n=n, window=f"{n}, min_periods={max(2, n // 2)}"))
        for n in spans
    }


_GAIN = "Expm1(Delta(log_level, {n}))"
_MEAN_EXCESS = "Mean(excess_1, {window})"
_VOLATILITY = "Std(ret, {window})"
_BEST, _WORST = "Max(ret, {window})", "Min(ret, {window})"
_OVER_MEAN, _OVER_HIGH, _OVER_LOW = (f"level / {each}(level, {{window}}) - 1" for each in ("Mean", "Max", "Min"))
_MEAN_RANGE = "Mean(range_1, {window})"
_UNUSUAL_VOLUME = "log_volume - Mean(log_volume, {window})"
# Amihud's ratio, times the geometric mean of the market's traded value, which grows over the years.
_ILLIQUIDITY = "Log(Mean(Abs(ret) / value_traded * Exp(Log(value_traded) - traded_value), {window}) + 1e-6)"

BUILT_IN: dict[str, Feature] = {
    "ret_1": Feature("the day's return", "ret"),
    **_family("ret", [2, 5, 10, 20, 60, 120, 250], "return over {} days", _GAIN),
    "excess_1": Feature("the day's return minus the market's", "ret - market_ret"),
    **_family("excess", [5, 20, 60], "mean of `excess_1` over {} days", _MEAN_EXCESS),
    **_family("volatility", [5, 20, 60], "standard deviation of {} daily returns", _VOLATILITY),
    **_family("max_ret", [20], "best daily return of {}", _BEST),
    **_family("min_ret", [20], "worst daily return of {}", _WORST),
    **_family("ma", [5, 20, 60], "price over its {}-day mean, minus 1", _OVER_MEAN),
    **_family("from_high", [20, 250], "price over its {}-day high, minus 1", _OVER_HIGH),
    **_family("from_low", [20, 250], "price over its {}-day low, minus 1", _OVER_LOW),
    "range_1": Feature("high minus low, over the close", "(raw_high - raw_low) / raw_close"),
    **_family("range", [20], "mean of `range_1` over {} days", _MEAN_RANGE),
    "close_in_range": Feature(
        "the close's place from low (0) to high (1)", "(raw_close - raw_low) / (raw_high - raw_low)"
    ),
    # The last close is taken from the day's return, so that a split is no gap.
    "gap": Feature("return from the last close to the open", "(1 + ret) * raw_open / raw_close - 1"),
    "intraday": Feature("return from the open to the close", "raw_close / raw_open - 1"),
    **_family("volume", [5, 20, 60], "log volume minus its {}-day mean", _UNUSUAL_VOLUME),
    "traded_value": Feature(
        "log of price times volume, minus the market's mean", "log_traded_value - market_log_traded_value"
    ),
    **_family(
        "illiquidity",
        [20],
        "log of the {}-day mean of absolute return over traded value relative to the market's",
        _ILLIQUIDITY,
    ),
    "turnover": Feature("log of traded value over market cap", "Log(value_traded / market_cap)"),
    "size": Feature("log market cap minus the market's mean", "Log(market_cap) - market_log_cap"),
}

BARS: dict[str, Feature] = {
    "upper_shadow": Feature(
        "the high above both open and close, over the close", "(high - Greater(open, close)) / close"
    ),
    "lower_shadow": Feature("the low below both, over the close", "(Less(open, close) - low) / close"),
    "high_1": Feature("return from the last close to the high", "(1 + ret) * high / close - 1"),
    "low_1": Feature("return from the last close to the low", "(1 + ret) * low / close - 1"),
    "volume_change": Feature("the day's change in log volume", "Delta(log_volume, 1)"),
    **{
        f"scaled_{name.removesuffix('_1')}": Feature(f"`{name}` over `volatility_60`", f"{name} / volatility_60")
        for name in ("ret_1", "excess_1", "gap", "range_1")
    },
    "squared_ret": Feature("the return's square, with its sign", "ret * Abs(ret)", has_heavy_tails=True),
}

PEERS: dict[str, Feature] = {
    "peers_1": Feature(
        "the return that its peers imply, less the market's part", "peer_mean(ret) - beta_250 * market_ret"
    ),
    **_family("peers", [5, 20, 120], "mean of `peers_1` over {} days", "Mean(peers_1, {window})"),
    "residual_1": Feature("the return less that which its peers imply", "ret - peer_mean(ret)"),
    "scaled_residual_1": Feature("`residual_1` over its volatility", "residual_1 / residual_volatility_60"),
    **_family(
        "scaled_residual",
        [5, 20, 120],
        "mean of `residual_1` over {} days, over its volatility",
        "Mean(residual_1, {window}) / residual_volatility_60",
    ),
    **_family("residual_volatility", [60], "standard deviation of {} residuals", "Std(residual_1, {window})"),
    **_family(
        "beta",
        [250],
        "slope of {} returns on the market's, from 60 on",
        "Cov(ret, market_ret, {n}, min_periods=60) / Var(market_ret + 0 * ret, {n}, min_periods=60)",
    ),
}

_SLOW_SPANS = [20, 120]
SLOW: dict[str, Feature] = {
    **_family("gap", _SLOW_SPANS, "mean of `gap` over {} days", "Mean(gap, {window})"),
    **_family("intraday", _SLOW_SPANS, "mean of `intraday` over {} days", "Mean(intraday, {window})"),
    **_family(
        "shadows",
        _SLOW_SPANS,
        "mean upper less lower shadow over {} days",
        "Mean(upper_shadow - lower_shadow, {window})",
    ),
    **_family("volume_volatility", _SLOW_SPANS, "standard deviation of {} log volumes", "Std(log_volume, {window})"),
    **_family(
        "volume_with_ret",
        _SLOW_SPANS,
        "correlation of log volume and return over {} days",
        "Corr(log_volume, ret, {window})",
    ),
    **_family(
        "volume_with_price",
        _SLOW_SPANS,
        "correlation of log volume and log price over {} days",
        "Corr(log_volume, log_level, {window})",
    ),
}
SETS = {STANDARD: BUILT_IN, "bars": BARS, "peers": PEERS, "slow": SLOW}


def _for_slower_rows(month: int, year: int, spans: list[int]) -> dict[str, Feature]:
    """Return the usual kinds of feature over fewer rows.

    `month` and `year` are in rows, and `spans` are the usual ones up to a year.
    """
    short, *_ = spans
    features = {
        "ret_1": BUILT_IN["ret_1"],
        **_family("ret", [*spans, 3 * year], "return over {} periods", _GAIN),
        # Without the latest month, since its return tends to reverse.
        f"momentum_{year}_{month}": Feature(
            f"return from {year} periods before to {month}",
            f"(1 + {_GAIN.format(n=year)}) / (1 + {_GAIN.format(n=month)}) - 1",
        ),
        "excess_1": BUILT_IN["excess_1"],
        **_family("excess", [short, year], "mean of `excess_1` over {} periods", _MEAN_EXCESS),
        **_family("volatility", [year, 3 * year], "standard deviation of {} returns", _VOLATILITY),
        **_family("max_ret", [year], "best return of {}", _BEST),
        **_family("min_ret", [year], "worst return of {}", _WORST),
        **_family("ma", [short, year], "price over its mean of {} periods, minus 1", _OVER_MEAN),
        **_family("from_high", [year], "price over its high of {} periods, minus 1", _OVER_HIGH),
        **_family("from_low", [year], "price over its low of {} periods, minus 1", _OVER_LOW),
        **_family("range", [year], "mean of `range_1` over {} periods", _MEAN_RANGE),
        **_family("volume", [short, year], "log volume minus its mean of {} periods", _UNUSUAL_VOLUME),
        **_family("illiquidity", [year], "as `illiquidity_20`, over {} periods", _ILLIQUIDITY),
    }
    of_one_row = ("range_1", "close_in_range", "gap", "intraday", "traded_value", "turnover", "size")
    return features | {name: BUILT_IN[name] for name in of_one_row}


WEEKLY = _for_slower_rows(month=4, year=52, spans=[4, 13, 26, 52])
MONTHLY = _for_slower_rows(month=1, year=12, spans=[3, 6, 12])
QUARTERLY = _for_slower_rows(month=1, year=4, spans=[2, 4])
ALL_BUILT_IN = WEEKLY | MONTHLY | QUARTERLY | BUILT_IN | BARS | PEERS | SLOW
# A column of the user's with one of these names keeps it.
NOT_STANDARD = {name: each for name, each in ALL_BUILT_IN.items() if name not in BUILT_IN}


def features_for(period: Period | None, sets: Collection[str] | None) -> dict[str, Feature]:
    """Return the features of some sets, by default the standard one. Rows that are not daily have only that."""
    if period is None or period.market_days < 3:
        return {
            name: each
            for key, features in SETS.items()
            if key in (sets or [STANDARD])
            for name, each in features.items()
        }
    if period.market_days < 12:
        return WEEKLY
    return MONTHLY if period.market_days < 40 else QUARTERLY


def set_of(name: str) -> str:
    """Return the set of a built-in feature. Those for slower rows are standard."""
    return next((key for key, features in SETS.items() if name in features), STANDARD)


def built_in_node(graph: Graph, name: str) -> Node:
    """Return the node of a built-in feature, or of an input of history.py."""
    if name in NEEDS:
        return graph.column(name)
    return graph.formula(f"built-in {name}", ALL_BUILT_IN[name].formula, lambda each, _: built_in_node(graph, each))


def history_needed(features: Iterable[str], formulas: Mapping[str, str] | None) -> tuple[float, float]:
    """Return the most earlier rows that one of these features reads, and the most of one that compares stocks.

    They are built in, or among the `formulas`. Either number is infinite if all of a stock's rows count.
    """
    graph = Graph()

    def node(name: str, is_marked: bool = False) -> Node:
        if formulas and name in formulas:
            return graph.formula(name, formulas[name], node)
        return built_in_node(graph, name) if name in ALL_BUILT_IN else graph.column(name)

    nodes = [node(name) for name in features]
    longest = max((each.rows_before for each in nodes), default=0)
    across = max((each.rows_before for each in nodes if each.stage), default=0)
    return longest, across
