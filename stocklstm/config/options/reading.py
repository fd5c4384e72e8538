"""The `data.` keys that decide what the converted table holds."""

import codecs
import zoneinfo
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any, Literal

from stocklstm.common.errors import UserError, require_one_of, suggestion
from stocklstm.config.declaration import (
    FILTER,
    INPUTS,
    PARSING,
    SIDE_FILE,
    TARGET,
    Options,
    option,
)
from stocklstm.config.side_files import JOIN, SideOptions

MOST_PERIODS = 1_000_000
FEATURE_SETS = ("standard", "bars", "peers", "slow")
_MOST_CLASSES = 100


@dataclass(frozen=True)
class ReadingOptions(Options):
    """Reading: changing one of these makes a new table in the cache"""

    prefix = "data."
    id_column: str | None = option(None, "The column that names the stock. Default: found by name.", PARSING)
    date_column: str | None = option(None, "The column that holds the day. Default: found by name.", PARSING)
    columns: dict[str, str] | None = option(
        None, "The names of other columns, by their role, such as {close: Last, forward_return: fwd5}.", PARSING
    )
    label: str | None = option(
        None,
        "The label column. Default: cumret_{horizon}d_y, built from prices if the file has no `*_y` column.",
        TARGET,
    )
    target: str = option(
        "classes",
        "What to predict: the forward return's class (`classes`), its `rank` within the date, or the `return`.",
        TARGET,
        choices=("classes", "rank", "return"),
    )
    horizon: int | None = option(
        None,
        "How many periods (rows) a label's return spans. Default: the N market days of cumret_Nd_y, else 5.",
        TARGET,
        least=1,
        most=MOST_PERIODS,
    )
    classes: list[int | float | str] | None = option(
        None, "The label's values, from the lowest class to the highest. Default: numeric order.", TARGET
    )
    features: list[int | str] | None = option(
        None, "The model's inputs: column names, positions from zero, or built-in features. Default: all.", INPUTS
    )
    extra_features: list[int | str] | None = option(None, "Columns to use beside the default features.", INPUTS)
    exclude: list[int | str] | None = option(None, "Names or positions to leave out of the features.", INPUTS)
    feature_sets: list[str] | None = option(
        None,
        "For price files, the sets of built-in features: standard, bars, peers or slow. Default: standard.",
        INPUTS,
    )
    formulas: dict[str, str] | None = option(
        None, 'Features of your own, by name, such as {mom: "Mean($close, 5) / $close"}.', INPUTS
    )
    separator: str | None = option(None, "The character between cells. Default: found from the header.", PARSING)
    decimal: Literal[".", ","] | None = option(None, "The decimal mark. Default: found from the numbers.", PARSING)
    encoding: str | None = option(
        None,
        "The text encoding. Default: the one that a byte order mark names, else UTF-8, else Windows-1252.",
        PARSING,
    )
    date_format: str | None = option(
        None,
        "A strptime pattern such as %d/%m/%Y; excel or sas for counts of days; unix for any unit since 1970.",
        PARSING,
    )
    timezone: str | None = option(
        None, "The exchange's time zone, such as Asia/Tokyo, for timestamps that were saved in another.", PARSING
    )
    wide: Literal["closes", "returns"] | None = option(
        None,
        "For a table with a column for each stock: whether it holds `closes` or `returns`. Default: found from its "
        "names and values.",
        PARSING,
    )
    delistings: str | dict[str, Any] | None = option(
        None, "CRSP's table of delistings, for prices that come without them.", SIDE_FILE, names_files=True
    )
    actions: str | dict[str, Any] | None = option(
        None,
        "For closes as they were traded: a file of splits and dividends, with an id, an ex-date, split_ratio (new "
        "shares for one old) and dividend.",
        SIDE_FILE,
        names_files=True,
    )
    keep: dict[str, Any] | None = option(
        None, "The rows to read, by their values in some columns, such as {SERIES: [EQ, BE]}.", FILTER
    )
    quantiles: int = option(
        3, "For price files, the number of equal classes within each date.", TARGET, least=2, most=_MOST_CLASSES
    )
    thresholds: list[float] | None = option(
        None, "For price files, fixed forward returns between the classes, in place of quantiles.", TARGET
    )
    common_stocks: bool = option(
        False, "Predict only common stocks: for CRSP, US ones on NYSE, AMEX and Nasdaq.", FILTER
    )
    min_price: float | None = option(
        None, "For price files, predict only on days when the price is at least this.", FILTER, least=0
    )
    min_market_cap: float | None = option(
        None,
        "For price files, predict only on days when the market cap is at least this, in the file's unit.",
        FILTER,
        least=0,
    )
    min_traded_value: float | None = option(
        None,
        "For price files, predict only on days when price times volume has averaged at least this over 20 periods.",
        FILTER,
        least=0,
    )
    universe: str | dict[str, Any] | None = option(
        None,
        "A file of an index's members, by date or with the dates they joined and left. Only members are predicted.",
        SIDE_FILE,
        names_files=True,
    )
    join: list[str | dict[str, Any]] | None = option(
        None,
        "Files whose columns become features, by date or by id and date. Each is a path, or {path, lag, "
        "max_age, columns, date_column, id_column, date_format, decimal, separator, encoding, timezone}.",
        SIDE_FILE,
        names_files=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_classes()
        for name in self.feature_sets or ():
            require_one_of("data.feature_sets", name, FEATURE_SETS)
        _check_encoding(self.encoding)
        _check_timezone(self.timezone)
        _check_separator(self.separator)
        if self.decimal:
            require_one_of("data.decimal", self.decimal, (".", ","))
        if self.wide:
            require_one_of("data.wide", self.wide, ("closes", "returns"))
        _ = self.side_files, self.kept_values  # they refuse a bad entry

    def _check_classes(self) -> None:
        if self.thresholds is not None:
            is_rising = all(low < high for low, high in pairwise(self.thresholds))
            if not is_rising or not 0 < len(self.thresholds) < _MOST_CLASSES:
                raise UserError(f"--data.thresholds is {self.thresholds}. Give rising returns, such as [-0.02,0.02].")
        for name in ("classes", "thresholds"):
            if not self.has_classes and getattr(self, name) is not None:
                raise UserError(f"--data.{name} has no effect with --data.target={self.target}. Remove one of them.")

    @property
    def has_classes(self) -> bool:
        """Whether the table's label column holds classes. For the other targets it holds returns."""
        return self.target == "classes"

    @property
    def kept_values(self) -> dict[str, list[str]]:
        """`keep`, with a list of words for each column."""
        kept = {str(name): each if isinstance(each, list) else [each] for name, each in (self.keep or {}).items()}
        for name, values in kept.items():
            if not values or any(isinstance(value, dict | list) for value in values):
                raise UserError(f"--data.keep has {name}: {values}. List its values, as in {{SERIES: [EQ, BE]}}.")
        return {name: ["" if value is None else str(value) for value in values] for name, values in kept.items()}

    @property
    def joins(self) -> list[SideOptions]:
        return [SideOptions.of(JOIN, entry) for entry in self.join or []]

    @property
    def side_files(self) -> list[tuple[str, str]]:
        """Each option that names a further file to read, with that file."""
        entries = {"data.delistings": self.delistings, "data.actions": self.actions, "data.universe": self.universe}
        files = [SideOptions.of(option, entry) for option, entry in entries.items() if entry]
        return [(file.option, file.path) for file in [*files, *self.joins]]

    def changed_reading_options(self) -> dict[str, Any]:
        """Return the reading options that are not at their default, by name."""
        values = {each.name: getattr(self, each.name) for each in fields(ReadingOptions)}
        return {name: value for name, value in values.items() if value != getattr(ReadingOptions, name)}


def _check_encoding(encoding: str | None) -> None:
    try:
        codecs.lookup(encoding or "utf-8")
    except (LookupError, ValueError):
        raise UserError(f"--data.encoding is {encoding!r}. Give one such as utf-8 or cp1252.") from None


def _check_timezone(timezone: str | None) -> None:
    if not timezone:
        return
    known = zoneinfo.available_timezones()
    if timezone not in known:
        hint = suggestion(timezone, known)
        raise UserError(f"--data.timezone is {timezone!r}. Give one such as America/New_York.{hint}")


def _check_separator(separator: str | None) -> None:
    if separator is None or separator in ("tab", "\\t"):
        return
    if len(separator) != 1 or not separator.isascii():
        raise UserError(f"--data.separator is {separator!r}. Give one character, or the word tab.")
