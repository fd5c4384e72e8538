"""What shows only in a whole price file: missing days, its main currency, and the doubts about its prices."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from stocklstm.common import console
from stocklstm.ingest.doubts import ADJUSTED_PRICES, Doubt
from stocklstm.ingest.features import ALL_BUILT_IN, BAR_ROLES
from stocklstm.ingest.history import NEEDS
from stocklstm.ingest.layouts.vendors import Layout
from stocklstm.ingest.prices.price_schema import PriceSchema
from stocklstm.ingest.staging.sorted_rows import SortedRows

# What `Sightings.by_day` counts of the vendor's returns: those beside a change in the price, and those that differ.
COMPARED, HIGHER, LOWER = "compared", "higher", "lower"
_MOST_ADJUSTED_SHARE = 0.0002  # dividends alone would show on twenty times as many rows
# For each stock and year, 691 adjusted US stocks have 0.005 jumps like a split's, and India's raw ones 0.04.
_USUAL_JUMPS_A_YEAR = 0.015
_USUAL_JUMPS_PER_OTHER_MOVE = 0.5
_CHANCE = 0.01
_LEAST_YEARS_WITHOUT_SPLITS = 100  # summed over the stocks
_MOST_CLOSES_OUT_OF_RANGE = 0.05
_EXAMPLES = 3


@dataclass(frozen=True)
class FileFacts:
    """What the cleaning of one stock must know of all the others. By default, nothing special."""

    after_missing_day: np.ndarray | None = None  # by day
    repeats_the_close: bool = False  # the vendor's return allows for no split or dividend that the close does not
    main_currency: np.ndarray | None = None  # by day, if any has several

    def change_the_reading(self, seen: "Sightings") -> bool:
        """Tell whether a scan that knew these would have cleaned any row differently."""
        has_lost_moves = self.repeats_the_close and seen.totals["returns that differ after a gap"] > 0
        return has_lost_moves or self.after_missing_day is not None or self.main_currency is not None


@dataclass
class Sightings:
    """What cleaning has seen in all chunks so far."""

    days: int
    by_day: defaultdict[object, np.ndarray] = field(init=False)  # of the vendor's returns, and by currency
    currencies: set[float] = field(default_factory=set)
    totals: Counter[str] = field(default_factory=Counter)
    examples: defaultdict[str, list[tuple[int, int, float]]] = field(default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        self.by_day = defaultdict(lambda: np.zeros(self.days, np.int64))

    def count_by_day(self, what: object, day: np.ndarray) -> None:
        self.by_day[what] += np.bincount(day, minlength=self.days)

    def note(self, what: str, rows: np.ndarray, stock: np.ndarray, day: np.ndarray, move: np.ndarray) -> None:
        """Count these rows, and keep the first few as examples."""
        self.totals[what] += len(rows)
        first = rows[: _EXAMPLES - len(self.examples[what])]
        self.examples[what] += zip(stock[first], day[first], move[first], strict=True)

    def facts(self, calendar: np.ndarray, is_daily: bool) -> FileFacts:
        compared = self.by_day[COMPARED]
        differing = self.by_day[HIGHER] + self.by_day[LOWER]
        # After a missing day, most returns are not the change since the last row. Dividends only raise a return.
        skips_a_weekday = np.append(False, np.busday_count(calendar[:-1], calendar[1:]) > 1)
        is_odd = (2 * differing > compared) & (skips_a_weekday | (5 * self.by_day[LOWER] > np.maximum(compared, 10)))
        never_agree = 10 * np.count_nonzero(is_odd) > np.count_nonzero(compared)
        if never_agree or not is_daily:
            is_odd[:] = False
        repeats = compared.any() and differing[~is_odd].sum() <= _MOST_ADJUSTED_SHARE * compared.sum()

        codes = np.array(sorted(self.currencies))
        stocks = np.array([self.by_day[code] for code in codes])
        has_several = len(codes) > 1 and (np.count_nonzero(stocks, axis=0) > 1).any()
        main_currency = codes[stocks.argmax(axis=0)] if has_several else None
        return FileFacts(is_odd if is_odd.any() else None, bool(repeats), main_currency)


def price_doubts(seen: Sightings, facts: FileFacts, schema: PriceSchema, rows: SortedRows) -> list[Doubt]:
    """Return the doubts about a file's prices."""
    totals = seen.totals
    years = rows.rows_read / rows.period.per_year

    def examples(what: str) -> str:
        """Return how many rows there are, and the first few."""
        assert rows.calendar is not None
        named = [
            f"{rows.ids[stock]} on {rows.calendar[day]}{'' if np.isnan(move) else f' ({move:+.0%})'}"
            for stock, day, move in seen.examples[what]
        ]
        return f"{totals[what]:,} row{'s, such as' if totals[what] > 1 else ','} {', '.join(named)}"

    doubts = []
    is_allowed_for = seen.by_day[COMPARED].any() and not facts.repeats_the_close and not totals["blanked jumps"]
    if totals["jumps"] and not is_allowed_for:
        doubts.append(_on_jumps(totals, years, examples("jumps"), schema))
    if totals["misapplied"]:
        doubts.append(_on_misapplied(totals, examples("misapplied")))
    if totals["new firms"]:
        finding = (
            f"A ticker comes back after a long gap on {examples('new firms')}. It is read as a new stock, so if it was "
            "only halted, its move is missing."
        )
        doubts.append(Doubt("new_firms", finding))
    if totals["out of range"] > _MOST_CLOSES_OUT_OF_RANGE * totals["bars"]:
        doubts += _on_mixed_prices(examples("out of range"), schema)
    if facts.main_currency is not None:
        finding = (
            "The stocks are priced in several currencies. Only those in each date's main one have a price, a traded "
            "value and a market cap to be ranked by, and each return is in its own currency."
        )
        doubts.append(Doubt("currencies", finding))
    if _closes_seem_adjusted(totals, years, schema):
        finding = (
            "The closes seem adjusted for later splits, so the filter on price knows which stocks will split. "
            "Name the close as it was traded with --data.columns.traded_close."
        )
        doubts.append(Doubt(ADJUSTED_PRICES, finding))
    return doubts


def _is_too_many(jumps: int, other_moves: int, years: float) -> bool:
    """Tell whether real moves and a few flaws would hardly give so many jumps, by Poisson's distribution."""
    expected = max(_USUAL_JUMPS_A_YEAR * years, _USUAL_JUMPS_PER_OTHER_MOVE * other_moves)
    fewer = np.arange(jumps)
    log_chances = fewer * np.log(expected) - expected - np.log(fewer.clip(1)).cumsum()
    return jumps > 1 and 1 - np.exp(log_chances).sum() < _CHANCE


def _on_jumps(totals: Counter[str], years: float, examples: str, schema: PriceSchema) -> Doubt:
    finding = f"Prices jump by a split's ratio on {examples}."
    are_blanked = totals["blanked jumps"] > 0
    is_mostly_explained = totals["applied"] > totals["jumps"]
    if is_mostly_explained or not _is_too_many(totals["jumps"], totals["other moves"], years):
        reading = "Each jump is read as no return, so a real move among them is missing."
        return Doubt("splits", f"{finding} {reading if are_blanked else 'Any split among them is a false return.'}")
    rest = (
        "these are read as no return, but smaller splits count as returns" if are_blanked else "they count as returns"
    )
    fix = "Add the missing splits to data.actions."
    if not schema.has_actions:
        fix = (
            "Give a file of splits and dividends with --data.actions=FILE, or name adjusted closes with "
            "--data.columns.adj_close=NAME."
        )
    return Doubt("splits", f"{finding} So the prices are not adjusted for splits: {rest}.", fix)


def _on_misapplied(totals: Counter[str], examples: str) -> Doubt:
    finding = (
        f"A split, a dividend or a factor makes a move that the closes do not show on {examples}. "
        "Each is read as no return."
    )
    if totals["misapplied"] < max(2, totals["applied"]):
        return Doubt("adjusted_twice", finding)
    fix = (
        "If the closes are adjusted, name them with --data.columns.adj_close=NAME, and set --data.actions=null. "
        "A split_ratio is the new shares for one old, and its date is the first at the new price."
    )
    cause = "The closes seem adjusted already, or the factors upside down or on the wrong dates."
    return Doubt("adjusted_twice", f"{finding} {cause}", fix)


def _on_mixed_prices(examples: str, schema: PriceSchema) -> list[Doubt]:
    built_in = [name for name in schema.features if name not in schema.own_features]
    mixed = [name for name in built_in if set(ALL_BUILT_IN[name].needs) & set(BAR_ROLES)]
    for name, node in schema.formulas.nodes.items():
        mixed += [name] if any(set(NEEDS.get(column, ())) & set(BAR_ROLES) for column in node.columns) else []
    if not mixed:
        return []
    finding = (
        f"The close lies outside its day's other prices on {examples}. "
        "So only some are adjusted, and a feature that compares them knows of later splits and dividends."
    )
    option = console.command_line(f"--data.exclude=[{','.join(mixed)}]")
    fix = f"Name the close that goes with them with --data.columns.close=NAME, or add {option}."
    return [Doubt("mixed_prices", finding, fix)]


def _closes_seem_adjusted(totals: Counter[str], years: float, schema: PriceSchema) -> bool:
    """Tell whether a plain file's closes never split, and nothing says what they were traded at."""
    roles = schema.roles
    if "close" not in roles or roles.keys() & {"traded_close", "close_factor"} or schema.layout.kind != Layout.kind:
        return False
    shows_splits = totals["applied"] or _is_too_many(totals["jumps in closes"], totals["other moves"], years)
    return schema.layout.has_adjusted_closes or (years > _LEAST_YEARS_WITHOUT_SPLITS and not shows_splits)
