"""Settle which columns of a feature file are its features and its label, and refuse options that do not fit it."""

from dataclasses import dataclass

from stocklstm.common.errors import UserError
from stocklstm.config.options import ReadingOptions
from stocklstm.ingest.column_names import (
    BASIC_NAMES,
    CRSP_TRAIT_NAMES,
    Roles,
    find_roles,
    header_codes,
    horizon_in_name,
    is_label_name,
    label_columns,
    roles_in_every_file,
)
from stocklstm.ingest.conversion_job import Job
from stocklstm.ingest.layouts import find_layout
from stocklstm.ingest.read.header import Header, fold_name
from stocklstm.ingest.recognise.first_rows import with_id_column

_PRICE_FILE_OPTIONS = (
    "thresholds",
    "common_stocks",
    "min_price",
    "min_market_cap",
    "min_traded_value",
    "quantiles",
    "delistings",
    "actions",
)
_USED_ROLES = ("id", "date", "forward_return", "market_cap")
# The roles whose column can never be a feature, each with the reason.
_RESERVED_ROLES = {
    "id": "the id",
    "date": "the date",
    "forward_return": "the forward return",
    "eligible": "the filter",
}
# A table.parquet that stocklstm made from prices may come back as a feature file. It is known by these columns.
_OUR_TABLES_COLUMNS = {"id", "date", "forward_return", "eligible"}
# Such a table holds these too, and they are no features.
_OUR_TABLES_EXTRAS = ("ret", "market_cap")
_DEFAULT_HORIZON = 5
TODAYS_VALUE = "today's value on every date"

# The original script (see docs/training.md) trains on 36 of its file's 43 columns, and drops four by their place.
# That file must give the same 36 here, even if it is reordered, or has gained a forward return or a market cap.
AS_IN_THE_ORIGINAL = "dropped, as in the original script"
_ORIGINAL_COLUMNS = 43
_ORIGINAL_FEATURES = 36
_ORIGINAL_DROPPED_PLACES = (1, 3, 6, 7)
_ORIGINAL_FIRST_COLUMN = "permno"
_ORIGINAL_LAST_COLUMNS = ["cumret_5d_y", "cumret_20d_y"]
_ORIGINAL_PRICE = "prc"  # the only dropped column that holds numbers


@dataclass(frozen=True)
class FeatureSchema:
    """What each column of a feature file is for."""

    roles: Roles
    label: str | None  # None for a file that is only scored, and has none
    other_labels: list[str]
    horizon: int
    days_in_label: int | None  # if the label's name says so, as cumret_5d_y does
    features: list[str]
    guessed: bool  # nobody listed the features, so those that turn out to be text are left out
    excluded: list[str]  # the columns that only `data.exclude` keeps from being features
    left_out: dict[str, str]  # column to reason
    traits: Roles  # the columns that the report selects stocks by


def make_feature_schema(job: Job) -> FeatureSchema:
    """Choose the label and the features, from the options and the header."""
    header = job.header
    options = job.options
    roles = _find_roles(job)
    _refuse_price_file_options(header, options)
    label, days_in_label = _find_label(job)
    other_labels = [name for name in header.names if is_label_name(name) and name != label]
    named_traits = {role: roles[role] for role in options.columns or () if role in CRSP_TRAIT_NAMES}
    roles = _roles_in_use(job, roles)
    reserved = _reserved_columns(roles, label, other_labels)

    if options.features is None:
        dropped = _dropped_by_place(header.names, roles)
        passed_over = dict.fromkeys(dropped, AS_IN_THE_ORIGINAL) | _extras_of_our_table(roles)
        passed_over |= dict.fromkeys(header_codes(header), TODAYS_VALUE)
        chosen = [name for name in header.names if name not in passed_over and name not in reserved]
        guessed = not dropped
    else:
        passed_over = {}
        chosen = _named_columns(job, options.features, "features")
        guessed = False
    chosen = chosen + _named_columns(job, options.extra_features, "extra_features")
    # A checkpoint keeps its features by name, even one that is also this file's id, date or filter.
    keys = {roles.get(role) for role in ("id", "date", "eligible")} if job.trained else set()
    _refuse_reserved_features(header, [name for name in chosen if name not in keys], reserved)
    excluded = [name for name in _named_columns(job, options.exclude, "exclude") if name not in reserved]
    features = [name for name in dict.fromkeys(chosen) if name not in excluded]

    reasons = passed_over | dict.fromkeys(excluded, "excluded") | reserved
    in_use = {*features, label, roles.get("id"), roles.get("date")}
    return FeatureSchema(
        roles=roles,
        label=label,
        other_labels=other_labels,
        horizon=options.horizon or days_in_label or 0,
        days_in_label=days_in_label,
        features=features,
        guessed=guessed,
        excluded=list(dict.fromkeys(excluded)),
        left_out={name: reasons.get(name, "not in data.features") for name in header.names if name not in in_use},
        traits=roles_in_every_file(job.headers, CRSP_TRAIT_NAMES) | named_traits,
    )


def _find_roles(job: Job) -> Roles:
    """Find the roles by `BASIC_NAMES`. The vendors' names are tried only for an id or a date that those miss."""
    header = job.header
    roles = find_roles(header, job.options, BASIC_NAMES)
    _, vendor_roles = find_layout(header, job.options)
    needs_id = len(job.headers) == 1  # of several files, each may be one stock
    missed = [role for role in ("date", "id") if role not in roles]
    vendor_keys = {role: vendor_roles[role] for role in missed if role in vendor_roles}
    roles = with_id_column(header, roles | vendor_keys)
    if needs_id and "id" not in roles:
        raise header.error("no column names the stock", "Name it with --data.id_column.")
    return roles


def _refuse_price_file_options(header: Header, options: ReadingOptions) -> None:
    defaults = ReadingOptions()
    for name in _PRICE_FILE_OPTIONS:
        if getattr(options, name) != getattr(defaults, name):
            cause = f"--data.{name} is for price files, and this has labels"
            raise UserError(f"{header.source}: {cause}. Remove the option.")


def _find_label(job: Job) -> tuple[str | None, int | None]:
    """Return the label's column, which a file to score may lack, and the market days that its name says it spans."""
    header = job.header
    wanted = _wanted_label(header, job.options)
    label = header.require(wanted, "label") if job.trained is None else header.lookup(wanted)
    days = horizon_in_name(wanted)
    if not days and not job.options.horizon:
        raise UserError(f"{header.source}: the splits must know how many rows {wanted!r} spans. Set --data.horizon.")
    return label, days


def _wanted_label(header: Header, options: ReadingOptions) -> str:
    """Return `data.label`, or else the usual name for the horizon, or else the file's only label."""
    if options.label:
        return options.label
    usual = f"cumret_{options.horizon or _DEFAULT_HORIZON}d_y"
    labels = label_columns(header)
    if header.lookup(usual) or len(labels) != 1:
        return usual
    # A horizon below the label's days may count weeks or months. One above them asks for another label.
    days = horizon_in_name(labels[0])
    if days and options.horizon and options.horizon > days:
        return usual
    return labels[0]


def _roles_in_use(job: Job, roles: Roles) -> Roles:
    idle = set(job.options.columns or ()) - {*_USED_ROLES, *CRSP_TRAIT_NAMES}
    if idle and not job.trained:  # a stored run goes on as it began
        raise job.header.error(f"--data.columns.{min(idle)} is for price files, and this has labels", "Remove it.")
    used = {role: name for role, name in roles.items() if role in _USED_ROLES}
    if _OUR_TABLES_COLUMNS.issubset(job.header.names):
        used["eligible"] = "eligible"
    return used


def _extras_of_our_table(roles: Roles) -> dict[str, str]:
    """Return the columns to pass over, with the reason, if the file is a table that stocklstm made.

    Only such a table has the role `eligible`.
    """
    if "eligible" not in roles:
        return {}
    return dict.fromkeys(_OUR_TABLES_EXTRAS, "stored beside the features")


def _reserved_columns(roles: Roles, label: str | None, other_labels: list[str]) -> dict[str, str]:
    """Return the columns that can never be features, each with the reason."""
    reserved = dict.fromkeys(other_labels, "another label")
    if label:
        reserved[label] = "the label"
    for role, name in roles.items():
        if role in _RESERVED_ROLES:
            reserved[name] = _RESERVED_ROLES[role]
    return reserved


def _named_columns(job: Job, items: list[int | str] | None, option: str) -> list[str]:
    return [job.column_for(item, option) for item in items or ()]


def _refuse_reserved_features(header: Header, features: list[str], reserved: dict[str, str]) -> None:
    for name in features:
        if name in reserved:
            raise UserError(f"{header.source}: {name!r} is {reserved[name]}. Take it out of the features.")


def _dropped_by_place(names: list[str], roles: Roles) -> list[str]:
    """Return the columns to leave out if the file has the original script's 43 in their order, or else none."""
    for added in _possible_additions(roles):
        original = [name for name in names if name not in added]
        if not _has_the_original_shape(original):
            continue
        dropped = [original[place] for place in _ORIGINAL_DROPPED_PLACES]
        price_and_date = [name for name in original if fold_name(name) == _ORIGINAL_PRICE or name == roles.get("date")]
        is_reordered = any(name not in dropped for name in price_and_date)
        if is_reordered:
            return []
        return dropped + added
    return []


def dropped_by_name(job: Job, roles: Roles, numeric: list[str], excluded: list[str]) -> list[str]:
    """Return the price and any market cap, if the file is the original script's in another order.

    That file is known by having 36 numeric features beside those two. A column that the user asks for is kept.
    `numeric` are the features that turned out to hold numbers.
    """
    if not {_ORIGINAL_FIRST_COLUMN, *_ORIGINAL_LAST_COLUMNS} <= {fold_name(name) for name in job.header.names}:
        return []
    asked_for = {fold_name(str(item)) for item in job.options.extra_features or ()}
    found = [name for name in numeric if fold_name(name) not in asked_for]
    surplus = [name for name in found if fold_name(name) == _ORIGINAL_PRICE or name == roles.get("market_cap")]
    # What the user excluded still counts towards the 36.
    excluded_features = [name for name in excluded if fold_name(name) not in {_ORIGINAL_PRICE, *asked_for}]
    if not surplus or len(found) - len(surplus) + len(excluded_features) != _ORIGINAL_FEATURES:
        return []
    return surplus


def _possible_additions(roles: Roles) -> list[list[str]]:
    """Return each combination of optional columns that the original file may have gained."""
    columns = [roles[role] for role in ("market_cap", "forward_return") if role in roles]
    return [[], columns[:1], columns[1:], columns]


def _has_the_original_shape(names: list[str]) -> bool:
    folded = [fold_name(name) for name in names]
    return (
        len(folded) == _ORIGINAL_COLUMNS
        and folded[0] == _ORIGINAL_FIRST_COLUMN
        and folded[-2:] == _ORIGINAL_LAST_COLUMNS
    )
