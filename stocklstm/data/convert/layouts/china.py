"""Vendors of Chinese A-shares. Each ships raw closes. All but AkShare add a return that allows for dividends."""

from typing import ClassVar

from stocklstm.data.convert.layouts.base import Layout


class Tushare(Layout):
    kind = "Tushare export"
    known_by: ClassVar = {"id": "tscode"}
    names: ClassVar = {"id": "tscode", "ret_percent": "pctchg pctchange", "market_cap": "totalmv"}
    has_total_returns = True


class AkShare(Layout):
    kind = "AkShare export"
    known_by: ClassVar = {"close": "收盘 收盘价"}
    names: ClassVar = {
        "id": "股票代码 证券代码 代码",
        "date": "日期 交易日期",
        "close": "收盘 收盘价",
        "open": "开盘 开盘价",
        "high": "最高 最高价",
        "low": "最低 最低价",
        "volume": "成交量",
        "ret_percent": "涨跌幅",
        "previous_close": "前收盘 前收盘价 昨收",
    }


class Csmar(Layout):
    kind = "CSMAR export"
    known_by: ClassVar = {"id": "stkcd"}
    names: ClassVar = {
        "id": "stkcd",
        "date": "trddt trdmnt",
        "ret": "dretwd mretwd",
        "retx": "dretnd mretnd",
        "close": "clsprc mclsprc",
        "open": "opnprc",
        "high": "hiprc",
        "low": "loprc",
        "volume": "dnshrtrd mnshrtrd",
        "market_cap": "dsmvtll msmvttl",
    }
    has_total_returns = True
