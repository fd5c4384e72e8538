"""Decide from a header what kind of file it is, and which column plays which role."""

import re
from dataclasses import dataclass, field

from stocklstm.data.options import ReadingOptions
from stocklstm.data.prices.features import BUILT_IN, supported_features
from stocklstm.data.reading.header import Header
from stocklstm.errors import UserError, suggestion

FEATURE_FILE, LEGACY, CIZ, PRICES = "feature file", "CRSP legacy export", "CRSP 2.0 (CIZ) export", "price file"

# Names in order of preference, compared without case, spaces or punctuation.
ROLES = {
    "id": "permno ticker symbol id stock stockid sid asset instrument code tic gvkey cusip",
    "date": "date dlycaldt caldt datadate datetime timestamp tradedate day time",
    "ret": "ret dlyret return returns dailyreturn",
    "close": "dlyprc prc close closelast dlyclose closeprice price last",
    "adj_close": "adjclose adjustedclose closeadj",
    "open": "openprc dlyopen open openprice",
    "high": "askhi dlyhigh high highprice",
    "low": "bidlo dlylow low lowprice",
    "volume": "vol dlyvol volume",
    "shares": "shrout sharesoutstanding shares",
    "market_cap": "dlycap marketcap mktcap mcap",
    "price_factor": "cfacpr dlycumfacpr",
    "delisting_return": "dlret",
    "delisting_code": "dlstcd",
    "delisting_flag": "dlydelflg",
    "share_code": "shrcd",
    "exchange_code": "exchcd hexcd",
    "forward_return": "forwardreturn",
}
# What each CIZ column holds for a US common stock on NYSE, AMEX or Nasdaq.
CIZ_COMMON_STOCK = {
    "ShareType": ("NS",),
    "SecurityType": ("EQTY",),
    "SecuritySubType": ("COM",),
    "USIncFlg": ("Y",),
    "IssuerType": ("ACOR", "CORP"),
    "PrimaryExch": ("N", "A", "Q"),
    "ConditionalType": ("RW",),
    "TradingStatusFlg": ("A",),
}
_KNOWN_NAMES = {name for names in ROLES.values() for name in names.split()}
_ORIGINAL_DROPS = (1, 3, 6, 7)


@dataclass(frozen=True)
class Schema:
    kind: str
    roles: dict[str, str]  # role to column
    label: str | None  # None for a feature file that is only scored
    horizon: int
    features: list[str]  # columns and, for a price file, built-in features
    own_features: list[str]  # those of `features` that are columns
    left_out: dict[str, str]  # column to reason
    guessed: bool = False  # nobody named the features, so text columns drop out
    other_labels: list[str] = field(default_factory=list)
    flags: dict[str, tuple[str, ...]] = field(default_factory=dict)  # columns read as "holds one of these words"


def simple_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def is_label_name(name: str) -> bool:
    return name.casefold().endswith(("_y", " y"))


def is_known_name(name: str, options: ReadingOptions) -> bool:
    given = [options.id_column, options.date_column, options.label, *(options.columns or {}).values()]
    named = name.casefold() in [column.casefold() for column in given if column]
    return named or is_label_name(name) or simple_name(name) in _KNOWN_NAMES


def find_schema(header: Header, options: ReadingOptions, many_files: bool, trained_on: str | None = None) -> Schema:
    """`trained_on` is the kind of file that a checkpoint saw. A feature file for it to score needs no label."""
    roles = _roles(header, options)
    # pandas.merge also makes names that end in _y, each with a twin that ends in _x.
    labels = [name for name in header.names if is_label_name(name) and not _lookup(header, f"{name[:-1]}x")]
    has_label = labels or (options.label and _lookup(header, options.label))
    if trained_on == FEATURE_FILE or (trained_on is None and has_label):
        if "id" not in roles and not many_files:
            raise _missing(header, "no column names the stock", "Name it with --data.id_column.")
        return _feature_file(header, options, roles, needs_label=trained_on is None)
    if not roles.keys() & {"ret", "close", "adj_close"} or (options.label and not _horizon_in(options.label)):
        cause = f"no label column {options.label!r}" if options.label else "no label column (*_y), price or return"
        cause = "no price or return, which the checkpoint's features are built from" if trained_on else cause
        raise _missing(header, cause, "Name one with --data.label, --data.columns.close or --data.columns.ret.")
    if "date" not in roles:
        raise _missing(header, "no date column", "Name it with --data.date_column.")
    return _price_file(header, options, roles)


def _roles(header: Header, options: ReadingOptions) -> dict[str, str]:
    given = {"id": options.id_column, "date": options.date_column} | (options.columns or {})
    for role in given.keys() - ROLES.keys():
        raise UserError(f"--data.columns has no role {role!r}. The roles are: {', '.join(ROLES)}.")
    options_by_role = {role: f"{role}_column" if role in ("id", "date") else f"columns.{role}" for role in given}
    roles = {role: _column(header, name, options_by_role[role]) for role, name in given.items() if name}
    free = {simple_name(name): name for name in reversed(header.names) if name not in roles.values()}
    for role, names in ROLES.items():
        if found := next((free[name] for name in names.split() if name in free), None):
            roles.setdefault(role, found)
    return roles


def _feature_file(header: Header, options: ReadingOptions, roles: dict[str, str], needs_label: bool) -> Schema:
    for name in ("thresholds", "common_stocks", "min_price", "min_market_cap", "quantiles"):
        if getattr(options, name) != getattr(ReadingOptions, name):
            raise UserError(
                f"{header.source}: --data.{name} is for price files, and this has labels. Remove the option."
            )
    names = header.names
    wanted = options.label or f"cumret_{options.horizon or 5}d_y"
    label = _column(header, wanted, "label") if needs_label else _lookup(header, wanted)
    roles = {role: name for role, name in roles.items() if role in ("id", "date", "forward_return", "market_cap")}
    labels = [name for name in names if is_label_name(name) and name != label]
    reserved = dict.fromkeys(labels, "another label") | ({label: "the label"} if label else {})
    reserved |= {name: f"the {role.replace('_', ' ')}" for role, name in roles.items() if role != "market_cap"}

    left_out = dict(reserved)
    if options.features is not None:
        features = _columns(header, options.features, "features")
    else:
        if _is_original_header(names):
            left_out = {names[i]: "dropped, as in the original script" for i in _ORIGINAL_DROPS} | left_out
        features = [name for name in names if name not in left_out]
    features = list(dict.fromkeys(features + _columns(header, options.extra_features, "extra_features")))
    for name in features:
        if name in reserved:
            raise UserError(f"{header.source}: {name!r} is {reserved[name]}. Take it out of the features.")
    left_out |= dict.fromkeys(_columns(header, options.exclude, "exclude"), "excluded") | reserved
    features = [name for name in features if left_out.get(name) != "excluded"]
    in_use = {*features, label, roles.get("id"), roles.get("date")}
    left_out = {name: left_out.get(name, "not in data.features") for name in names if name not in in_use}
    horizon = _horizon(wanted, options)
    guessed = options.features is None and not _is_original_header(names)
    return Schema(FEATURE_FILE, roles, label, horizon, features, features, left_out, guessed, labels)


def _price_file(header: Header, options: ReadingOptions, roles: dict[str, str]) -> Schema:
    if options.classes is not None:
        raise UserError(
            f"{header.source}: --data.classes is for label columns. Use --data.quantiles or --data.thresholds."
        )
    crsp = simple_name(roles.get("id", "")) == "permno"
    kind = CIZ if simple_name(roles["date"]) == "dlycaldt" else LEGACY if crsp else PRICES
    roles = {role: name for role, name in roles.items() if role != "forward_return"}
    flags: dict[str, tuple[str, ...]] = {roles["delisting_flag"]: ("Y",)} if "delisting_flag" in roles else {}
    if options.common_stocks and kind == CIZ:
        flags |= {_column(header, name, "common_stocks"): words for name, words in CIZ_COMMON_STOCK.items()}
    elif options.common_stocks and not {"share_code", "exchange_code"} <= roles.keys():
        raise _missing(header, "--data.common_stocks needs SHRCD and EXCHCD", "Export them, or remove the option.")
    has = set(roles) | ({"market_cap"} if {"shares", "close"} <= roles.keys() else set())
    for option, role in (("min_price", "close"), ("min_market_cap", "market_cap")):
        if getattr(options, option) is not None and role not in has:
            raise _missing(header, f"--data.{option} needs a {role} column", f"Name it with --data.columns.{role}.")

    supported = supported_features(has)

    def chosen(items: list[int | str] | None, option: str) -> list[str]:
        for item in items or []:
            if item in BUILT_IN and item not in supported and option != "exclude":
                needs = " and ".join(role for role in BUILT_IN[str(item)].needs if role not in has)
                raise _missing(header, f"the feature {item!r} needs a column for {needs}", "Export it with the rest.")
        return [str(item) if item in BUILT_IN else _column(header, item, option) for item in items or []]

    features = supported if options.features is None else chosen(options.features, "features")
    features = list(dict.fromkeys(features + chosen(options.extra_features, "extra_features")))
    excluded = chosen(options.exclude, "exclude")
    features = [name for name in features if name not in excluded]
    own = [name for name in features if name not in BUILT_IN]
    left_out = {name: "not needed" for name in header.names if name not in {*roles.values(), *own, *flags}}
    horizon = _horizon(options.label, options)
    return Schema(kind, roles, f"cumret_{horizon}d_y", horizon, features, own, left_out, flags=flags)


def _is_original_header(names: list[str]) -> bool:
    folded = [_folded(name) for name in names]
    return len(names) == 43 and folded[0] == "permno" and folded[-2:] == ["cumret_5d_y", "cumret_20d_y"]


def _horizon_in(label: str) -> int | None:
    match = re.fullmatch(r"cumret_([1-9]\d*)d_y", _folded(label))
    return int(match[1]) if match else None


def _horizon(label: str | None, options: ReadingOptions) -> int:
    named = _horizon_in(label) if label else options.horizon or 5
    if named is None and options.horizon is None:
        raise UserError(f"The splits must know how many days the label {label!r} spans. Set --data.horizon.")
    if named and options.horizon not in (None, named):
        raise UserError(f"--data.horizon is {options.horizon}, but {label!r} spans {named} days. Remove one of them.")
    return named or options.horizon or 5


def _folded(name: str) -> str:
    return "_".join(name.casefold().split())


def _lookup(header: Header, name: str) -> str | None:
    """Exactly, or else without regard to case, or to spaces for underscores."""
    return (
        name if name in header.names else next((each for each in header.names if _folded(each) == _folded(name)), None)
    )


def _column(header: Header, item: int | str, option: str) -> str:
    if isinstance(item, int):
        if 0 <= item < len(header.names):
            return header.names[item]
        raise _missing(header, f"no column at position {item}", f"--data.{option} takes 0 to {len(header.names) - 1}.")
    if found := _lookup(header, item):
        return found
    raise _missing(header, f"no column {item!r}", f"Check --data.{option}.{suggestion(item, header.names)}")


def _columns(header: Header, items: list[int | str] | None, option: str) -> list[str]:
    return [_column(header, item, option) for item in items or []]


def _missing(header: Header, cause: str, fix: str) -> UserError:
    names = [name[:30] for name in header.names]
    shown = ", ".join(names if len(names) <= 12 else [*names[:8], "...", *names[-3:]])
    return UserError(f"{header.source}: {cause}. {fix} The columns are: {shown}.")
