"""Settle what to take from a price file and what to build from it, and refuse options that do not fit it."""

from dataclasses import dataclass

import numpy as np

from stocklstm.compat.reading import Fault
from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.column_names import BASIC_NAMES, LABEL_LIKE_NAMES, SIC_NAMES, simple_name
from stocklstm.data.convert.features import BUILT_IN, supported_features
from stocklstm.data.convert.job import Job
from stocklstm.data.convert.layouts.base import Layout
from stocklstm.data.convert.layouts.returns import ReturnSource
from stocklstm.data.convert.roles import Roles, find_roles, horizon_in_name, require_same_horizon
from stocklstm.data.convert.staging.cells import WantedColumns
from stocklstm.data.convert.traits import trait_columns
from stocklstm.data.read.header import Header
from stocklstm.errors import UserError

_DEFAULT_HORIZON = 5


@dataclass(frozen=True)
class PriceSchema:
    layout: Layout
    roles: Roles
    flags: dict[str, tuple[str, ...]]  # the columns of words, each with the words that matter
    features: list[str]
    own_features: list[str]  # those of `features` that are the file's columns, and not built in
    horizon: int
    left_out: dict[str, str]  # column to reason
    traits: Roles  # the columns that only the report uses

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
        return WantedColumns(
            self.roles, self.own_features, np.float64, flags=self.flags, traits=[*self.traits.values()]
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
    features = _choose_features(job, available, overriding)
    own_features = [name for name in features if name not in BUILT_IN or name in overriding]
    in_use = {*roles.values(), *own_features, *flags}
    left_out = {name: "not needed" for name in header.names if name not in in_use}
    traits = trait_columns(job.headers, SIC_NAMES)
    left_out |= {name: "for the report's sectors" for name in traits.values() if name in left_out}
    return PriceSchema(layout, roles, flags, features, own_features, _horizon(options), left_out, traits)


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
    lacking = [name for name in BUILT_IN if name not in schema.features and name not in (options.exclude or ())]
    if lacking and options.features is None:
        needs = [role for name in lacking for role in BUILT_IN[name].needs if role not in schema.roles]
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


def _choose_features(job: Job, available: set[str], overriding: list[str]) -> list[str]:
    """Those of `data.features`, or else all built-in ones that the columns allow; with the extra, less the excluded."""
    options = job.options

    def names_of(items: list[int | str] | None, option: str) -> list[str]:
        return [str(item) if item in BUILT_IN else job.column_for(item, option) for item in items or ()]

    def usable(items: list[int | str] | None, option: str) -> list[str]:
        for item in items or ():
            if item in BUILT_IN and item not in overriding:
                _require_columns_for_feature(job.header, str(item), available)
        return names_of(items, option)

    chosen = supported_features(available) if options.features is None else usable(options.features, "features")
    extra = usable(options.extra_features, "extra_features")
    excluded = names_of(options.exclude, "exclude")
    return [name for name in dict.fromkeys(chosen + extra) if name not in excluded]


def _require_columns_for_feature(header: Header, feature: str, available: set[str]) -> None:
    lacking = [role for role in BUILT_IN[feature].needs if role not in available]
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
