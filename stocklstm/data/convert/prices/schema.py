"""Settle what to take from a price file and what to build from it, and refuse options that do not fit it."""

from dataclasses import dataclass, replace

import numpy as np

from stocklstm.compat.reading import Fault
from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.column_names import BASIC_NAMES, LABEL_LIKE_NAMES, QUOTE_NAMES, SIC_NAMES, simple_name
from stocklstm.data.convert.features import BUILT_IN, FOR_SLOWER_ROWS, Feature, feature_named, features_for
from stocklstm.data.convert.job import Job
from stocklstm.data.convert.layouts.base import Layout
from stocklstm.data.convert.layouts.returns import ReturnSource
from stocklstm.data.convert.roles import Roles, find_roles, horizon_in_name, require_same_horizon
from stocklstm.data.convert.staging.cells import WantedColumns
from stocklstm.data.convert.traits import trait_columns
from stocklstm.data.periods import Period
from stocklstm.data.read.header import Header
from stocklstm.errors import UserError

_DEFAULT_HORIZON = 5
_LONG_HORIZON = 260
_MOST_DATES = 100_000  # 270 years of days


@dataclass(frozen=True)
class PriceSchema:
    layout: Layout
    roles: Roles
    flags: dict[str, tuple[str, ...]]  # the columns of words, each with the words that matter
    features: list[str]
    own_features: list[str]  # those of `features` that are the file's columns, and not built in
    horizon: int
    left_out: dict[str, str]  # column to reason
    optional: Roles  # the columns that say more about a row, where every file has them
    usual_features: dict[str, Feature]  # the built-in ones that suit its period

    @property
    def label(self) -> str:
        return f"cumret_{self.horizon}d_y"

    @property
    def return_source(self) -> ReturnSource:
        source = self.layout.return_source(self.roles)
        assert source
        return source

    @property
    def wanted_columns(self) -> WantedColumns:
        # In float32, a return that is worked out from two prices would lose most of its digits.
        words = [self.optional["currency"]] if "currency" in self.optional else []
        optional = [*self.optional.values()]
        return WantedColumns(
            self.roles, self.own_features, np.float64, flags=self.flags, optional=optional, words=words
        )


def make_schema(job: Job, layout: Layout, roles: Roles) -> PriceSchema:
    header = job.header
    options = job.options
    if options.classes is not None:
        fix = "Use --data.quantiles or --data.thresholds."
        raise UserError(f"{header.source}: --data.classes is for label columns. {fix}")
    flags = _flag_columns(header, options, layout, roles)
    available = _available_roles(roles)
    _require_columns_for_filters(header, options, available)

    overriding = _columns_in_place_of_built_ins(job)
    features = _choose_features(job, available, overriding, BUILT_IN)
    own_features = [name for name in features if not _is_built_in(job, name) or name in overriding]
    optional = trait_columns(job.headers, SIC_NAMES | QUOTE_NAMES)
    in_use = {*roles.values(), *own_features, *flags, *optional.values(), *header.date_parts}
    left_out = {name: "not needed" for name in header.names if name not in in_use}
    if "sic" in optional and optional["sic"] not in own_features:
        left_out[optional["sic"]] = "for the report's sectors"
    return PriceSchema(layout, roles, flags, features, own_features, _horizon(options), left_out, optional, BUILT_IN)


def for_period(job: Job, schema: PriceSchema, period: Period) -> PriceSchema:
    """Only the rows show their period. If it is slower than a day, the default features are others."""
    usual = features_for(period)
    if usual is BUILT_IN:
        return schema
    has_defaults = job.options.features is None
    has_longest_daily = has_defaults or (job.trained_on and "ret_250" in schema.features)
    if has_longest_daily and job.rules.keeps(Fault.DAILY_FEATURES_FOR_SLOWER_ROWS, period=period.name):
        return schema
    if not has_defaults:
        return schema
    # A column of the file, or a joined one, keeps its name.
    usual = {name: feature for name, feature in usual.items() if _is_built_in(job, name)}
    features = _choose_features(job, _available_roles(schema.roles), _columns_in_place_of_built_ins(job), usual)
    return replace(schema, features=features, usual_features=usual)


def require_possible_horizon(job: Job, horizon: int, periods: int | None) -> None:
    """Labels take time in proportion to the horizon, so one that leaves no sample is refused before they are made."""
    if job.trained_on or horizon <= _LONG_HORIZON:
        return
    labels_end_to_end = 3 if getattr(job.options, "split", None) == "date" else 1  # training, validation and test
    if horizon * labels_end_to_end >= (periods or _MOST_DATES):
        cause = f"the file has {periods:,} dates" if periods else "no file has so many dates"
        raise UserError(f"{job.name}: --data.horizon is {horizon:,}, which leaves no samples, since {cause}. Lower it.")


def require_same_returns(job: Job, schema: PriceSchema) -> None:
    """Only the first file's columns are read. Refuse a later file that needs another one to get its returns right."""
    names = BASIC_NAMES if job.rules.has(Fault.VENDOR_COLUMNS_UNKNOWN) else schema.layout.all_names
    in_first_file = {simple_name(name) for name in job.header.names}
    for header in job.headers[1:]:
        if all(simple_name(name) in in_first_file for name in header.names):
            continue
        roles = find_roles(header, job.options, names)
        for role in _roles_that_bear_on_returns(schema.layout, roles):
            if role not in schema.roles and simple_name(roles[role]) not in in_first_file:
                cause = f"it has the column {roles[role]!r}, which bears on returns, and {job.header.source} lacks it"
                raise UserError(f"{header.source}: {cause}. Add it to every file, or remove it from all.")


def name_clash_warnings(schema: PriceSchema, header: Header) -> list[str]:
    """Where a column is named like a built-in feature, say which of the two is used."""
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
        needs = [role for name in lacking for role in feature_named(name).needs if role not in schema.roles]
        roles = ", ".join(dict.fromkeys(needs))
        cause = f"{len(lacking)} built-in features need columns that the file lacks ({roles})"
        warnings.append(f"{cause}: {', '.join(lacking)}.")
    for name in schema.left_out:
        if simple_name(name) in LABEL_LIKE_NAMES:
            cause = f"labels are built from returns, and the column {name!r} is not used"
            warnings.append(f"{cause}. To use it, set --data.label.")
    return warnings


def _flag_columns(header: Header, options: ReadingOptions, layout: Layout, roles: Roles) -> dict[str, tuple[str, ...]]:
    flags = {roles[role]: words for role, words in layout.flags.items() if role in roles}
    if options.common_stocks:
        flags.update(layout.common_stock_flags(header, roles))
    return flags


def _available_roles(roles: Roles) -> set[str]:
    """The file's roles, and the market cap if cleaning can work it out."""
    available = set(roles)
    if {"shares", "close"} <= available:
        available.add("market_cap")
    return available


def _require_columns_for_filters(header: Header, options: ReadingOptions, available: set[str]) -> None:
    if options.min_price is not None and "close" not in available:
        raise header.error("--data.min_price needs a close column", "Name it with --data.columns.close.")
    if options.min_market_cap is not None and "market_cap" not in available:
        raise header.error("--data.min_market_cap needs a market_cap column", "Name it with --data.columns.market_cap.")


def _columns_in_place_of_built_ins(job: Job) -> list[str]:
    """A column that `data.extra_features` asks for wins over a built-in feature of the same name."""
    header = job.header
    items = job.options.extra_features or ()
    added = [header.require(item, "extra_features") if isinstance(item, int) else item for item in items]
    overriding = [name for name in added if name in BUILT_IN and name in header.names]
    if overriding and job.rules.keeps(Fault.BUILT_IN_HIDES_COLUMN, feature=overriding[0]):
        return []
    return overriding


def _choose_features(job: Job, available: set[str], overriding: list[str], usual: dict[str, Feature]) -> list[str]:
    """Those of `data.features`, or else all built-in ones that the columns allow; with the extra, less the excluded."""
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
    """Those for slower rows came later, so a column of the same name, which a stored run may use, goes first."""
    is_a_column = name in job.header.names or name in job.joined_features
    return name in BUILT_IN or (name in FOR_SLOWER_ROWS and not is_a_column)


def _require_columns_for_feature(header: Header, feature: str, available: set[str]) -> None:
    lacking = [role for role in feature_named(feature).needs if role not in available]
    if lacking:
        raise header.error(f"the feature {feature!r} needs a column for {' and '.join(lacking)}", "Export it too.")


def _horizon(options: ReadingOptions) -> int:
    """`data.label` may ask for one by its name, such as cumret_20d_y."""
    in_name = horizon_in_name(options.label or "")
    require_same_horizon(str(options.label), in_name, options.horizon)
    return in_name or options.horizon or _DEFAULT_HORIZON


def _roles_that_bear_on_returns(layout: Layout, roles: Roles) -> list[str]:
    """Those of `roles` that the returns depend on. The close is left out, since it is only the last resort."""
    source = layout.return_source(roles)
    bearing = {"delisting_return", "delisting_code", *(source.roles if source else ())}
    return sorted((bearing & roles.keys()) - {"close"})
