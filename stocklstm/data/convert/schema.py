"""The schema says what each column of a file is for. Here too are the usual names by which columns are found."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from stocklstm.config.options import ReadingOptions
from stocklstm.data.read.header import Header, fold_name
from stocklstm.errors import UserError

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
# Better sources of a return than a raw close, from any vendor. A layout's `names` add its own.
RETURN_ROLES = {
    "ret_percent": "pctchg pchange",
    "previous_close": "preclose prevclose previousclose",
    "adjustment": "adjfactor",
    "split_ratio": "splitratio splitfactor splitcoefficient",
    "dividend": "divcash exdividend dividendamount",
    "retx": "retx",
    "total_return_factor": "",
}
PRICE_ROLES = ("ret", "close", "adj_close", "retx", "ret_percent")  # a price file has at least one
KEY_ROLES = ("id", "issue", "date")
Roles = Callable[[Header], dict[str, str]]  # finds the column for each role


@dataclass(frozen=True)
class Schema:
    kind: str
    roles: dict[str, str]  # role to column
    label: str | None  # None for a feature file that is only scored
    horizon: int
    features: list[str]  # columns and, for a price file, built-in features
    own_features: list[str]  # those of `features` that are columns
    left_out: dict[str, str]  # column to reason
    days_in_label: int | None = None  # if the label's name says so, as cumret_5d_y does
    guessed: bool = False  # the user did not list the features, so columns that turn out to be text are dropped
    other_labels: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Columns of words. A cell is read as its word's place in the tuple, from 1, or as 0 for any other word.
    flags: dict[str, tuple[str, ...]] = field(default_factory=dict)


@cache
def simple_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def is_label_name(name: str) -> bool:
    return name.casefold().endswith(("_y", " y"))


def label_names(header: Header) -> list[str]:
    """pandas.merge also makes names that end in _y, each with a twin that ends in _x."""
    return [name for name in header.names if is_label_name(name) and not header.lookup(f"{name[:-1]}x")]


def is_known_name(name: str, options: ReadingOptions, usual_names: set[str]) -> bool:
    given = [options.id_column, options.date_column, options.label, *(options.columns or {}).values()]
    named = name.casefold() in [column.casefold() for column in given if column]
    return named or is_label_name(name) or simple_name(name) in usual_names


def find_roles(header: Header, options: ReadingOptions, names: dict[str, str], strict: bool = True) -> dict[str, str]:
    """The columns that the options name, and for the other roles the first of `names` that the file has."""
    given = {"id": options.id_column, "date": options.date_column} | (options.columns or {})
    for role in given.keys() - ROLES.keys() - RETURN_ROLES.keys():
        raise UserError(f"--data.columns has no role {role!r}. The roles are: {', '.join(ROLES | RETURN_ROLES)}.")
    options_by_role = {role: f"{role}_column" if role in ("id", "date") else f"columns.{role}" for role in given}
    roles = {
        role: header.require(name, options_by_role[role])
        for role, name in given.items()
        if name and (strict or header.lookup(name))
    }
    free = {simple_name(name): name for name in reversed(header.names) if name not in roles.values()}
    for role, usual in names.items():
        if found := next((free[name] for name in usual.split() if name in free), None):
            roles.setdefault(role, found)
    return roles


def horizon_in_name(label: str) -> int | None:
    match = re.fullmatch(r"cumret_([1-9]\d*)d_y", fold_name(label))
    return int(match[1]) if match else None


def require_same_horizon(label: str, days: int | None, horizon: int | None) -> None:
    if days and horizon not in (None, days):
        raise UserError(f"--data.horizon is {horizon}, but {label!r} spans {days} days. Remove one of them.")


def id_columns(header: Header, more: str = "") -> list[str]:
    """All columns of a side file that could name a stock, since only one of them may match the main file's."""
    names = f"{ROLES['id']} lpermno tscode stkcd 股票代码 securitiescode {more}".split()
    return [name for wanted in names for name in header.names if simple_name(name) == wanted]
