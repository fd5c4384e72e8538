"""The usual names of columns, and how to find the column for each role. A vendor's own names are in its layout.

A role is what a column is for, such as `close`. A role's names are separated by spaces, and stand in order of
preference. All names are spelled as `simple_name` gives them.
"""

import re
from functools import cache

from stocklstm.common.errors import UserError
from stocklstm.config.options import ReadingOptions
from stocklstm.ingest.read.header import Header, fold_name

Roles = dict[str, str]  # from a role to the name of its column
KEY_ROLES = ("id", "issue", "date")  # together they tell the rows apart

# Any file

# Feature files and side files go by these too. A name that may be a feature there, such as `month`, belongs in
# `PRICE_FILE_NAMES`.
BASIC_NAMES = {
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
# Tried in this order when a file has several rows for a date and no column has a usual name for the id.
OTHER_ID_NAMES = (
    "name",
    "stockname",
    "stocksymbol",
    "tickersymbol",
    "company",
    "companyname",
    "security",
    "isin",
    "ric",
    "secid",
    "index",
)
CRSP_RETURN_NAMES = {"ret", "retx", "dlret", "dlretx", "dlyret", "dlyretx"}
# In these columns CRSP writes a letter for a missing value.
LETTER_CODED_NAMES = CRSP_RETURN_NAMES | {"mthret", "mthretx", "delret", "siccd", "hsiccd"}

# The columns that the report selects stocks by. A feature file's `close` may be scaled, so only CRSP's names count.
SIC_NAMES = {"sic": "siccd sich sic"}
CRSP_TRAIT_NAMES = {**SIC_NAMES, "close": "prc dlyprc mthprc", "volume": "vol dlyvol mthvol", "exchange": "exchcd"}
# The header fields of CRSP and Compustat: a stock's latest value, repeated on all of its dates.
_HEADER_CODES = re.compile(
    r"hexcd|hshrcd|hsiccd|hsicmg|hsicig|hnaics|hdr(primaryexch|siccd|naics|cusip9?)"
    r"|exchg|gsector|ggroup|gind|gsubind|spcindcd|spcseccd|stko|fyrc|dlrsni?|dldtei?"
)

# Price files

# What some vendors say about a row's prices. They are read if every file has them.
QUOTE_NAMES = {
    "quotation_unit": "qunit",
    "currency": "curcdd curcdm currency",
    "trade_status": "tradestatus",
    "suspended": "suspended issuspended paused",
}

# Columns that give a better return than a raw close does.
RETURN_INPUT_NAMES = {
    "ret_percent": "pctchg pchange",
    "previous_close": "preclose prevclose previousclose prvsclsgpric",
    "adjustment": "adjfactor",
    "split_ratio": "splitratio splitfactor splitcoefficient",
    "dividend": "divcash exdividend dividendamount",
    "retx": "retx",
    "total_return_factor": "",
}
PRICE_FILE_NAMES = {
    **BASIC_NAMES,
    "date": f"{BASIC_NAMES['date']} yyyymmdd yyyymm yearmonth ym month mdate eom date1 traddt windowstart",
    "ret": f"{BASIC_NAMES['ret']} retadj",
    "adj_close": f"{BASIC_NAMES['adj_close']} adjusted closeadjusted adjustmentclose adjprcwd adjustedprice adjprc",
    "traded_close": "closeunadj unadjustedclose unadjclose closeunadjusted rawclose closeraw tradedclose",
    # India's exchange has had three sets of names.
    "id": f"{BASIC_NAMES['id']} tckrsymb",
    "close": f"{BASIC_NAMES['close']} clspric",
    "open": f"{BASIC_NAMES['open']} opnpric",
    "high": f"{BASIC_NAMES['high']} hghpric",
    "low": f"{BASIC_NAMES['low']} lwpric",
    "volume": f"{BASIC_NAMES['volume']} tottrdqty ttltrdqnty ttltradgvol",
    **RETURN_INPUT_NAMES,
}
# The fields of a wide table, such as the Close of ("Close", "AAPL").
FIELD_NAMES = {"open", "high", "low", "close", "adjclose", "volume", "ret", "return", "returns", "price", "prc", "vol"}
# A user who has such a column may expect it to be the label.
LABEL_LIKE_NAMES = {"label", "target", "y", "class"}

# Feature files

# Numbers that stand for a name or a category, and so make poor features.
CODE_NAMES = {"index", "level0", "permno", "permco", "gvkey", "cusip", "ncusip", "siccd", "shrcd", "exchcd", "distcd"}

# Side files

SIDE_FILE_ID_NAMES = f"{BASIC_NAMES['id']} lpermno tscode stkcd 股票代码 securitiescode"
UNIVERSE_NAMES = {
    "start": "start startdate mbrstartdt from fromdate dateadded added begin begdt indate firstdate first",
    "end": "ending end enddate mbrenddt thru thrudate to todate dateremoved removed enddt outdate lastdate last",
    "index": "indno gvkeyx",
    # For members that are listed by date.
    "date": f"{BASIC_NAMES['date']} yyyymm month asof asofdate",
    "members": "tickers symbols members constituents permnos ids",
    "is_member": "ismember member inindex",
}
# The four columns in which CRSP 2.0 (CIZ) says why a stock left.
DELISTING_TYPE_NAMES = {
    "delisting_action": "delactiontype",
    "delisting_reason": "delreasontype",
    "delisting_payment": "delpaymenttype",
    "delisting_status": "delstatustype",
}
DELISTING_TABLE_NAMES = {
    **DELISTING_TYPE_NAMES,
    "id": BASIC_NAMES["id"],
    "date": "dlstdt delistingdt date",
    "return_date": "deldlydt",
    "delisting_return": "dlret delret",
    "delisting_code": "dlstcd",
}
ACTION_NAMES = {
    "date": f"exdate exdt exdividenddate executiondate effectivedate {BASIC_NAMES['date']}",
    "split_ratio": f"{RETURN_INPUT_NAMES['split_ratio']} stocksplits split splits ratio",
    "dividend": f"dividend dividends cashdividend divamt {RETURN_INPUT_NAMES['dividend']}",
}
ANNOUNCEMENT_DATE_NAMES = (
    "rdq publicdate filed filingdate fillingdate accepteddate datekey anndate anndats announced announcementdate "
    "available knowndate"
)
PERIOD_END_NAMES = "datadate periodend fiscaldateending reportperiod enddate calendardate"
JOIN_NAMES = {
    "date": f"{ANNOUNCEMENT_DATE_NAMES} {BASIC_NAMES['date']} observationdate yyyymm month {PERIOD_END_NAMES}",
    "period_end": PERIOD_END_NAMES,
}
# Numbers in a joined file that are no features.
JOIN_CODE_NAMES = {"iid", "permco", "fyear", "fyearq", "fqtr", "fyr", "cik", "sic", "naics"}
# Kenneth French's factor files are known by these.
FRENCH_FACTOR_NAMES = {"mktrf", "mom"}


@cache
def simple_name(name: str) -> str:
    """Return a name as it is compared: without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def is_label_name(name: str) -> bool:
    return name.casefold().endswith(("_y", " y"))


def names_in(names_by_role: dict[str, str]) -> set[str]:
    return {name for names in names_by_role.values() for name in names.split()}


def find_roles(header: Header, options: ReadingOptions, names: dict[str, str], strict: bool = True) -> Roles:
    """Return the columns that the options name, and for each other role the first of its `names` that the file has.

    Unless `strict`, a column that an option names may be absent.
    """
    roles = _given_roles(header, options, strict)
    # Reversed, so that the first of two columns with the same simple name wins.
    free = {simple_name(name): name for name in reversed(header.names) if name not in roles.values()}
    for role, usual in names.items():
        found = [free[name] for name in usual.split() if name in free]
        if found and role not in roles:
            roles[role] = found[0]
    return roles


def id_columns(header: Header, more: str = "") -> list[str]:
    """Return all columns of a side file that could name a stock. Perhaps only one matches the main file's ids.

    `more` holds further names to look for, separated by spaces.
    """
    usual = f"{SIDE_FILE_ID_NAMES} {more}".split()
    return [name for wanted in usual for name in header.names if simple_name(name) == wanted]


def header_codes(header: Header) -> list[str]:
    """Return the columns that hold today's value on every date. `sic` and `naics` do so in Compustat's exports."""
    also = ("sic", "naics") if header.lookup("gvkey") and header.lookup("datadate") else ()
    return [name for name in header.names if _HEADER_CODES.fullmatch(simple_name(name)) or simple_name(name) in also]


def roles_in_every_file(headers: list[Header], names: dict[str, str]) -> Roles:
    """Return the roles whose column every file has, and has once. Today's codes say nothing of a row's date."""
    roles = find_roles(headers[0], ReadingOptions(), names)
    roles = {role: name for role, name in roles.items() if name not in header_codes(headers[0])}
    return {role: name for role, name in roles.items() if all(each.cells.count(name) == 1 for each in headers)}


def label_columns(header: Header) -> list[str]:
    """Return the columns named `*_y`, but not those of pandas.merge, which have a twin named `*_x`."""
    return [name for name in header.names if is_label_name(name) and not header.lookup(f"{name[:-1]}x")]


def horizon_in_name(label: str) -> int | None:
    """Return the days in a label's name, such as the 5 of cumret_5d_y, or None."""
    match = re.fullmatch(r"cumret_([1-9]\d*)d_y", fold_name(label))
    return int(match[1]) if match else None


def require_same_horizon(label: str, days: int | None, horizon: int | None) -> None:
    if days and horizon not in (None, days):
        raise UserError(f"--data.horizon is {horizon}, but {label!r} spans {days} days. Remove one of them.")


def _given_roles(header: Header, options: ReadingOptions, strict: bool) -> Roles:
    given = {"id": options.id_column, "date": options.date_column, **(options.columns or {})}
    unknown = [role for role in given if role not in PRICE_FILE_NAMES]
    if unknown:
        raise UserError(f"--data.columns has no role {unknown[0]!r}. The roles are: {', '.join(PRICE_FILE_NAMES)}.")

    roles = {}
    for role, name in given.items():
        if name and (strict or header.lookup(name)):
            option = f"{role}_column" if role in ("id", "date") else f"columns.{role}"
            roles[role] = header.require(name, option)
    return roles
