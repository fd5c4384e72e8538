"""Settle which columns of a feature file are its features and its label, and refuse options that do not fit it."""

from dataclasses import dataclass

from stocklstm.compat.reading import Fault
from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.column_names import CRSP_TRAIT_NAMES, is_label_name
from stocklstm.data.convert.feature_files.original import AS_IN_THE_ORIGINAL, dropped_by_place
from stocklstm.data.convert.job import Job
from stocklstm.data.convert.roles import Roles, horizon_in_name, label_columns
from stocklstm.data.convert.traits import trait_columns
from stocklstm.data.read.header import Header
from stocklstm.errors import UserError

_PRICE_FILE_OPTIONS = ("thresholds", "common_stocks", "min_price", "min_market_cap", "quantiles", "delistings")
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


@dataclass(frozen=True)
class FeatureSchema:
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


def make_schema(job: Job, roles: Roles) -> FeatureSchema:
    header = job.header
    options = job.options
    _refuse_price_file_options(header, options)
    label, days_in_label = _find_label(job)
    other_labels = [name for name in header.names if is_label_name(name) and name != label]
    roles = _roles_in_use(job, roles)
    reserved = _reserved_columns(roles, label, other_labels)

    if options.features is None:
        dropped = dropped_by_place(header.names, roles, job.rules)
        passed_over = dict.fromkeys(dropped, AS_IN_THE_ORIGINAL) | _extras_of_our_table(roles)
        chosen = [name for name in header.names if name not in passed_over and name not in reserved]
        guessed = not dropped
    else:
        passed_over = {}
        chosen = _named_columns(job, options.features, "features")
        guessed = False
    chosen = chosen + _named_columns(job, options.extra_features, "extra_features")
    _refuse_reserved_features(header, chosen, reserved)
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
        traits=trait_columns(job.headers, CRSP_TRAIT_NAMES),
    )


def _refuse_price_file_options(header: Header, options: ReadingOptions) -> None:
    defaults = ReadingOptions()
    for name in _PRICE_FILE_OPTIONS:
        if getattr(options, name) != getattr(defaults, name):
            cause = f"--data.{name} is for price files, and this has labels"
            raise UserError(f"{header.source}: {cause}. Remove the option.")


def _find_label(job: Job) -> tuple[str | None, int | None]:
    """The label's column, which a file to score may lack, and the market days that its name says it spans."""
    header = job.header
    wanted = _wanted_label(header, job.options)
    label = header.require(wanted, "label") if job.trained_on is None else header.lookup(wanted)
    days = horizon_in_name(wanted)
    if not days and not job.options.horizon:
        raise UserError(f"{header.source}: the splits must know how many rows {wanted!r} spans. Set --data.horizon.")
    return label, days


def _wanted_label(header: Header, options: ReadingOptions) -> str:
    """`data.label`, or else the usual name for the horizon, or else the file's only label."""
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
    used = {role: name for role, name in roles.items() if role in _USED_ROLES}
    is_our_table = _OUR_TABLES_COLUMNS.issubset(job.header.names)
    if is_our_table and not job.rules.keeps(Fault.ELIGIBLE_IS_A_FEATURE):
        used["eligible"] = "eligible"
    return used


def _extras_of_our_table(roles: Roles) -> dict[str, str]:
    """Only our own table has the role `eligible`."""
    if "eligible" not in roles:
        return {}
    return dict.fromkeys(_OUR_TABLES_EXTRAS, "stored beside the features")


def _reserved_columns(roles: Roles, label: str | None, other_labels: list[str]) -> dict[str, str]:
    """The columns that can never be features, each with the reason."""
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
