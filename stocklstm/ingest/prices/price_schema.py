"""Settle what to take from a price file and what to build from it, and refuse options that do not fit it."""

from dataclasses import dataclass, replace

import numpy as np

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.config.options import ReadingOptions
from stocklstm.ingest.column_names import (
    LABEL_LIKE_NAMES,
    QUOTE_NAMES,
    RETURN_INPUT_NAMES,
    SIC_NAMES,
    Roles,
    find_roles,
    horizon_in_name,
    require_same_horizon,
    roles_in_every_file,
    simple_name,
)
from stocklstm.ingest.conversion_job import Job
from stocklstm.ingest.features import ALL_BUILT_IN, BUILT_IN, NOT_STANDARD, STANDARD, Feature, features_for
from stocklstm.ingest.layouts import find_layout
from stocklstm.ingest.layouts.returns import GIVEN, IN_PER_CENT, WITH_ACTIONS, ReturnSource
from stocklstm.ingest.layouts.vendors import Layout
from stocklstm.ingest.own_formulas import OwnFormulas
from stocklstm.ingest.periods import Period
from stocklstm.ingest.read.header import Header
from stocklstm.ingest.recognise.first_rows import first_cells, holds_dates, with_id_column
from stocklstm.ingest.staging.cells import WantedColumns

_DEFAULT_HORIZON = 5
_LONG_HORIZON = 260
_MOST_DATES = 100_000  # 270 years of days

_MOST_COLUMNS_TO_OFFER = 100
_GO_WITH = {"open": ["close"], "high": ["low", "close"], "low": ["high", "close"], "shares": ["close"]}


@dataclass(frozen=True)
class PriceSchema:
    """What is read from a price file, and which features and label are built from it."""

    layout: Layout
    roles: Roles
    return_source: ReturnSource
    flags: dict[str, tuple[str, ...]]  # the columns of words, each with the words that matter
    features: list[str]
    own_features: list[str]  # those of `features` that are the file's columns, and not built in
    horizon: int
    left_out: dict[str, str]  # column to reason
    optional: Roles  # the columns that say more about a row, where every file has them
    usual_features: dict[str, Feature]  # the built-in ones that suit its period
    formulas: OwnFormulas
    is_daily: bool = True

    @property
    def label(self) -> str:
        return f"cumret_{self.horizon}d_y"

    @property
    def has_actions(self) -> bool:
        return self.return_source is WITH_ACTIONS

    @property
    def wanted_columns(self) -> WantedColumns:
        # In float32, a return that is worked out from two prices would lose most of its digits.
        words = [self.optional["currency"]] if "currency" in self.optional else []
        optional = [*self.optional.values()]
        wanted = WantedColumns(
            self.roles, self.own_features, np.float64, flags=self.flags, optional=optional, words=words
        )
        return wanted.with_those_of(self.formulas)


def make_price_schema(job: Job) -> PriceSchema:
    """Choose the layout, the columns and the features, from the options and the header."""
    header = job.header
    options = job.options
    layout, roles = _recognise(job)
    source = _choose_source(job, layout, roles)
    roles = with_id_column(header, layout.only_for(source, roles))
    if options.classes is not None:
        fix = "Use --data.quantiles or --data.thresholds."
        raise UserError(f"{header.source}: --data.classes is for label columns. {fix}")
    flags = _flag_columns(header, options, layout, roles)
    available = _available_roles(roles)
    _require_columns_for_filters(header, options, available)

    overriding = _columns_in_place_of_built_ins(job)
    usual = _usual_features(job, None)
    features = _choose_features(job, available, overriding, usual)
    job.formulas.parse(header, roles, available, bool(job.trained))
    own_features = [name for name in features if not _is_built_in(job, name) or name in overriding]
    optional = roles_in_every_file(job.headers, SIC_NAMES | QUOTE_NAMES)
    in_use = {*roles.values(), *own_features, *flags, *optional.values(), *header.date_parts}
    in_use.update(job.formulas.all_file_columns)
    left_out = {name: "not needed" for name in header.names if name not in in_use}
    if "sic" in optional and optional["sic"] not in own_features:
        left_out[optional["sic"]] = "for the report's sectors"
    horizon = _horizon(options)
    return PriceSchema(
        layout, roles, source, flags, features, own_features, horizon, left_out, optional, usual, job.formulas
    )


def for_period(job: Job, schema: PriceSchema, period: Period) -> PriceSchema:
    """Return the schema with the default features for this period, which is known only once the rows are read."""
    schema = replace(schema, is_daily=period.name == "day")
    usual = _usual_features(job, period)
    if usual == schema.usual_features or job.options.features is not None:
        return schema
    if set(job.options.feature_sets or ()) - {STANDARD}:
        job.warnings.append("the other feature sets are for daily rows, so this file gets `standard` alone.")
    features = _choose_features(job, _available_roles(schema.roles), _columns_in_place_of_built_ins(job), usual)
    return replace(schema, features=features, usual_features=usual)


def _usual_features(job: Job, period: Period | None) -> dict[str, Feature]:
    """Return the features of `data.feature_sets`. A column of the file, or a joined one, keeps its name."""
    features = features_for(period, job.options.feature_sets)
    return {name: feature for name, feature in features.items() if _is_built_in(job, name)}


def require_possible_horizon(job: Job, horizon: int, periods: int | None) -> None:
    """Refuse a horizon that leaves no sample, before labels are made: they take time in proportion to it."""
    if job.trained or horizon <= _LONG_HORIZON:
        return
    labels_end_to_end = 3 if getattr(job.options, "split", None) == "date" else 1  # training, validation and test
    if horizon * labels_end_to_end >= (periods or _MOST_DATES):
        cause = f"the file has {periods:,} dates" if periods else "no file has so many dates"
        raise UserError(f"{job.name}: --data.horizon is {horizon:,}, which leaves no samples, since {cause}. Lower it.")


def require_same_returns(job: Job, schema: PriceSchema) -> None:
    """Refuse a later file whose returns need a column that the first file lacks, and that is therefore not read."""
    in_first_file = {simple_name(name) for name in job.header.names}
    for header in job.headers[1:]:
        if all(simple_name(name) in in_first_file for name in header.names):
            continue
        roles = find_roles(header, job.options, schema.layout.all_names)
        for role in _roles_that_bear_on_returns(schema.layout, roles):
            if role not in schema.roles and simple_name(roles[role]) not in in_first_file:
                cause = f"it has the column {roles[role]!r}, which bears on returns, and {job.header.source} lacks it"
                raise UserError(f"{header.source}: {cause}. Add it to every file, or remove it from all.")


def name_clash_warnings(schema: PriceSchema, header: Header) -> list[str]:
    """Say which of the two is used, where a column is named like a built-in feature."""
    warnings = []
    for name in schema.features:
        if name not in BUILT_IN or name not in header.names:
            continue
        if name in schema.own_features:
            warnings.append(f"the feature {name!r} is the file's own column, in place of the built-in one.")
        else:
            fix = f"For the file's column, add --data.extra_features+={name}."
            warnings.append(f"the feature {name!r} is the built-in one. {fix}")
    return warnings


def column_warnings(schema: PriceSchema, options: ReadingOptions) -> list[str]:
    """Warn of features that the columns cannot give, and of columns that the user may take for the label."""
    warnings = []
    lacking = [
        name for name in schema.usual_features if name not in schema.features and name not in (options.exclude or ())
    ]
    if lacking and options.features is None:
        needs = [role for name in lacking for role in ALL_BUILT_IN[name].needs if role not in schema.roles]
        roles = ", ".join(dict.fromkeys(needs))
        cause = f"{len(lacking)} built-in features need columns that the file lacks ({roles})"
        warnings.append(f"{cause}: {', '.join(lacking)}.")
    for name in schema.left_out:
        if simple_name(name) in LABEL_LIKE_NAMES:
            cause = f"labels are built from returns, and the column {name!r} is not used"
            warnings.append(f"{cause}. To use it, set --data.label.")
    return warnings


def _recognise(job: Job) -> tuple[Layout, Roles]:
    header = job.header
    label = job.options.label
    layout, roles = find_layout(header, job.options)
    if label and not horizon_in_name(label):
        raise header.error(f"no label column {label!r}", "Check --data.label, or remove it to use prices.")
    if "traded_close" in roles and "close" not in roles:
        roles["close"] = roles.pop("traded_close")
    if not layout.can_read(roles):
        raise _unrecognised_file_error(job, layout, roles)
    named = job.options.columns or {}
    if "shares" in named and "market_cap" not in named:
        roles.pop("market_cap", None)
    return layout, roles


def _choose_source(job: Job, layout: Layout, roles: Roles) -> ReturnSource:
    """Return the best source of returns that uses the columns that the user named, and refuse one that is idle."""
    named = set(job.options.columns or ())
    possible = [source for source in layout.return_sources if source.roles <= roles.keys()]
    if job.options.actions:
        if "close" not in roles:
            raise job.header.error("--data.actions needs the closes as traded", "Name them with --data.columns.close.")
        possible = [WITH_ACTIONS]
    if possible[0] in (GIVEN, IN_PER_CENT):  # these prices then give the moves over halts and missing days
        named -= {"price_factor", *(["adj_close"] if named & possible[0].roles else [])}
    for_returns = named & {"adj_close", "ret", "price_factor", *RETURN_INPUT_NAMES}
    source = max(possible, key=lambda each: len(for_returns & each.roles))

    causes = {role: f"the returns come from {source.formula.format_map(roles)}" for role in for_returns - source.roles}
    for role, needs in _GO_WITH.items():
        if role in named and not roles.keys() >= set(needs):
            causes[role] = f"it needs a column for {' and '.join(needs)}"
    if "forward_return" in named:
        causes["forward_return"] = "a price file's labels are built from its returns"
    if causes and not job.trained:  # a stored run goes on as it began
        role = min(causes)
        raise job.header.error(f"--data.columns.{role} would not be used, since {causes[role]}", "Remove it.")
    return source


def _unrecognised_file_error(job: Job, layout: Layout, roles: Roles) -> UserError:
    """Return an error that offers the options to add, with the columns whose first cells look right."""
    header = job.header
    has_returns = layout.return_source(roles) is not None
    date, stock = _guess_date_and_id(header, roles)
    offered = []
    if "date" not in roles:
        offered.append(f"--data.date_column={date}")
    if "id" not in roles and stock:
        offered.append(f"--data.id_column={stock}")
    if not has_returns:
        offered.append("--data.columns.close=NAME")
    fix = f"Add {console.command_line(*offered)}."
    if has_returns:
        return header.error("no date column", fix)

    fix += " For a return in place of a price, use --data.columns.ret=NAME; for a label, --data.label=NAME."
    if len(header.names) > 4 and not stock:
        fix += " If each column is a stock, add --data.wide=closes instead."
    if job.trained:
        return header.error("no price or return, which the checkpoint's features are built from", fix)
    return header.error("no label column (*_y), price or return", fix)


def _guess_date_and_id(header: Header, roles: Roles) -> tuple[str, str | None]:
    """Return the first unused column that holds dates, or else "NAME"; and the first other one whose cells repeat."""
    names = header.names[:_MOST_COLUMNS_TO_OFFER]
    unused = [name for name in names if name not in roles.values() and header.cells.count(name) == 1]
    cells = first_cells(header, unused)
    date = next((name for name in unused if holds_dates(cells[name])), "NAME")
    repeating = [name for name in unused if name != date and 0 < len(set(cells[name])) <= len(cells[name]) / 2]
    stock = repeating[0] if repeating else None
    return date, stock


def _flag_columns(header: Header, options: ReadingOptions, layout: Layout, roles: Roles) -> dict[str, tuple[str, ...]]:
    flags = {roles[role]: words for role, words in layout.flags.items() if role in roles}
    if options.common_stocks:
        flags.update(layout.common_stock_flags(header, roles))
    return flags


def _available_roles(roles: Roles) -> set[str]:
    """Return the file's roles, and the market cap if cleaning can work it out."""
    available = set(roles)
    if {"shares", "close"} <= available:
        available.add("market_cap")
    return available


def _require_columns_for_filters(header: Header, options: ReadingOptions, available: set[str]) -> None:
    if options.min_price is not None and "close" not in available:
        raise header.error("--data.min_price needs a close column", "Name it with --data.columns.close.")
    if options.min_traded_value is not None and not {"close", "volume"} <= available:
        fix = "Name them with --data.columns.close and --data.columns.volume."
        raise header.error("--data.min_traded_value needs a close and a volume", fix)
    if options.min_market_cap is not None and "market_cap" not in available:
        raise header.error("--data.min_market_cap needs a market_cap column", "Name it with --data.columns.market_cap.")


def _columns_in_place_of_built_ins(job: Job) -> list[str]:
    """Return the columns of `data.extra_features` that are named like a built-in feature, and so replace it."""
    header = job.header
    items = job.options.extra_features or ()
    added = [header.require(item, "extra_features") if isinstance(item, int) else item for item in items]
    return [name for name in added if name in BUILT_IN and name in header.names]


def _choose_features(job: Job, available: set[str], overriding: list[str], usual: dict[str, Feature]) -> list[str]:
    """Return `data.features`, or else the built-in ones that the columns allow, with the extra, less the excluded."""
    options = job.options

    def names_of(items: list[int | str] | None, option: str) -> list[str]:
        return [str(item) if _is_built_in(job, item) else job.column_for(item, option) for item in items or ()]

    def usable(items: list[int | str] | None, option: str) -> list[str]:
        for item in items or ():
            if _is_built_in(job, item) and item not in overriding:
                _require_columns_for_feature(job.header, str(item), available)
        return names_of(items, option)

    supported = [name for name, feature in usual.items() if available.issuperset(feature.needs)]
    chosen = supported if options.features is None else usable(options.features, "features")
    extra = usable(options.extra_features, "extra_features")
    excluded = names_of(options.exclude, "exclude")
    return [name for name in dict.fromkeys(chosen + extra) if name not in excluded]


def _is_built_in(job: Job, name: int | str) -> bool:
    """Return whether a name means a built-in feature. A column wins over a feature that is not standard."""
    is_a_column = name in job.header.names or name in job.joined_features
    return name in BUILT_IN or (name in NOT_STANDARD and not is_a_column)


def _require_columns_for_feature(header: Header, feature: str, available: set[str]) -> None:
    lacking = [role for role in ALL_BUILT_IN[feature].needs if role not in available]
    if lacking:
        raise header.error(f"the feature {feature!r} needs a column for {' and '.join(lacking)}", "Export it too.")


def _horizon(options: ReadingOptions) -> int:
    """Return the horizon, which `data.label` may give by its name, such as cumret_20d_y."""
    in_name = horizon_in_name(options.label or "")
    require_same_horizon(str(options.label), in_name, options.horizon)
    return in_name or options.horizon or _DEFAULT_HORIZON


def _roles_that_bear_on_returns(layout: Layout, roles: Roles) -> list[str]:
    """Return the roles that the returns depend on. The close is left out, since it is only the last resort."""
    source = layout.return_source(roles)
    bearing = {"delisting_return", "delisting_code", *(source.roles if source else ())}
    return sorted((bearing & roles.keys()) - {"close"})
