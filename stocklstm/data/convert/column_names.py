"""The usual names of columns. Those that belong to one vendor of prices are in its layout.

A role is what a column is for, such as `close`. A role's names are separated by spaces, and stand in order of
preference. All names are spelled as `simple_name` gives them.
"""

import re
from functools import cache


@cache
def simple_name(name: str) -> str:
    """A name as it is compared: without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def is_label_name(name: str) -> bool:
    return name.casefold().endswith(("_y", " y"))


def names_in(names_by_role: dict[str, str]) -> set[str]:
    return {name for names in names_by_role.values() for name in names.split()}


# Any file

# Stored runs find their columns by these, so they must stay as they are. New names go in `PRICE_FILE_NAMES`.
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
SIC_NAMES = {"sic": "siccd hsiccd sic"}
CRSP_TRAIT_NAMES = {**SIC_NAMES, "close": "prc dlyprc mthprc", "volume": "vol dlyvol mthvol"}

# Price files

# What some vendors say about a row's prices. They are read if every file has them.
QUOTE_NAMES = {
    "quotation_unit": "qunit",
    "currency": "curcdd curcdm",
    "trade_status": "tradestatus",
    "suspended": "suspended issuspended paused",
}

# Columns that give a better return than a raw close does.
RETURN_INPUT_NAMES = {
    "ret_percent": "pctchg pchange",
    "previous_close": "preclose prevclose previousclose",
    "adjustment": "adjfactor",
    "split_ratio": "splitratio splitfactor splitcoefficient",
    "dividend": "divcash exdividend dividendamount",
    "retx": "retx",
    "total_return_factor": "",
}
PRICE_FILE_NAMES = {
    **BASIC_NAMES,
    "date": f"{BASIC_NAMES['date']} yyyymmdd yyyymm yearmonth ym month mdate eom",
    "ret": f"{BASIC_NAMES['ret']} retadj",
    "adj_close": f"{BASIC_NAMES['adj_close']} adjusted closeadjusted adjustmentclose adjprcwd adjustedprice adjprc",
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
