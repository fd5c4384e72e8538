"""Write a synthetic market as a feature file or in one of CRSP's layouts, with each layout's quirks."""

import gzip
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from stocklstm import console
from stocklstm.data.convert.cleaning import compound
from stocklstm.data.convert.features import BUILT_IN, compute_feature
from stocklstm.data.convert.history import History
from stocklstm.data.convert.labels import forward_returns
from stocklstm.data.external_sort import group_starts
from stocklstm.data.synthetic.market import VOLATILITY, Market
from stocklstm.storage import atomic_file, write_text

Columns = dict[str, np.ndarray]
_TERCILE = 0.4307 * VOLATILITY  # of a normal distribution


def write_sample(path: Path, market: Market | None = None, layout: str = "features") -> int:
    """Write CSV, gzipped CSV or Parquet, by the path's ending. Returns the number of rows."""
    market, rows = market or Market(), 0
    with ExitStack() as stack:
        file: Any = stack.enter_context(atomic_file(path))
        bar = stack.enter_context(console.progress("Writing synthetic data", market.stocks, " stocks"))
        if path.suffix == ".gz":
            file = stack.enter_context(gzip.GzipFile("", "wb", 1, file, mtime=0))
        writer = None
        for chunk in market.chunks():
            columns = SAMPLE_LAYOUTS[layout](market, chunk)
            table = pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})
            if writer is None and path.suffix == ".parquet":
                writer = stack.enter_context(pq.ParquetWriter(file, table.schema))
            elif writer is None:
                file.write(",".join(table.column_names).encode() + b"\n")
                options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
                writer = stack.enter_context(pyarrow.csv.CSVWriter(file, table.schema, write_options=options))
            writer.write_table(table)
            rows += len(table)
            bar.update(int(chunk["number"][-1]) + 1 - bar.n)
    return rows


def _features(market: Market, chunk: Columns) -> dict[str, Any]:
    """A feature file of 43 columns. A label is the tercile of the forward return in excess of the index's."""
    number, day, index = chunk["number"], chunk["day"], market.index_returns[chunk["day"]]
    typical = {"ret": index, "log_cap": np.full(len(day), 13.6), "log_traded_value": np.full(len(day), 15.3)}
    history = History(number, chunk | {"market_cap": chunk["close"] * chunk["shares"]}, typical)
    columns: list[tuple[str, Any]] = [(name, compute_feature(name, history)) for name in BUILT_IN]

    def forward(returns: np.ndarray, days: int) -> np.ndarray:
        return forward_returns(number, day, returns, days, market.days - 1)

    for position, column in (
        (0, ("PERMNO", 10000 + number)),
        (1, ("date", market.calendar[day])),
        (3, ("TICKER", _tickers(number))),
        (6, ("PRC", chunk["close"].round(2))),
        (7, ("forward_return", forward(chunk["ret"], 5).round(6))),
    ):
        columns.insert(position, column)
    for days in (5, 20):
        excess = forward(chunk["ret"] - index, days) / days**0.5
        label = np.where(np.isnan(excess), np.nan, np.digitize(excess, [-_TERCILE, _TERCILE]))
        columns.append((f"cumret_{days}d_y", label))
    return dict(columns)


def _crsp(chunk: Columns) -> Columns:
    """What both CRSP layouts share. Days with two distributions are repeated."""
    number, leaves = chunk["number"], ~np.isnan(chunk["exit_return"])
    nasdaq, way_out = number % 2 == 1, number % 3
    facts = chunk | {name: chunk[name].round(4) for name in ("open", "high", "low", "close")}
    facts |= {
        "nasdaq": nasdaq,
        "fund": number % 20 == 19,
        "leaves": leaves,
        "unreported": leaves & (way_out == 0),  # CRSP lacks the delisting return
        "traded_last": leaves & (way_out == 1),  # the last day has a return of its own too
        "quoted": (chunk["quirk"] < 0.01) & ~leaves,
        "no_return": ((chunk["quirk"] > 0.999) | np.isnan(chunk["ret"])) & ~leaves,
    }
    facts["exit_return"] = np.where(facts["unreported"], np.where(nasdaq, -0.55, -0.3), chunk["exit_return"])
    facts["volume"] = np.where(facts["quoted"], 0, chunk["volume"]).astype(np.int64)
    facts["shares"] = chunk["shares"].astype(np.int64)
    facts["open"] = np.where(facts["quoted"], np.nan, facts["open"])
    rows = np.repeat(np.arange(len(number)), 1 + ((chunk["quirk"] > 0.5) & (chunk["quirk"] < 0.501)))
    second = np.append(False, rows[1:] == rows[:-1])
    distribution = np.where(second, 1272, np.where(np.append(second[1:], False), 1232, np.nan))
    return {name: values[rows] for name, values in facts.items()} | {"distribution": distribution}


def _legacy(market: Market, chunk: Columns) -> dict[str, Any]:
    f = _crsp(chunk)
    sign = np.where(f["quoted"], -1, 1)
    ret = pc.if_else(f["no_return"], _words(np.isnan(f["ret"]), "C", "-99.0"), pa.array(f["ret"]).cast(pa.string()))
    final = pa.array(f["exit_return"], from_pandas=True).cast(pa.string())
    return {
        "PERMNO": 10000 + f["number"],
        "date": market.calendar[f["day"]],
        "SHRCD": np.where(f["fund"], 73, 11),
        "EXCHCD": np.where(f["nasdaq"], 3, 1),
        "SICCD": _words(f["fund"], "Z", "3570"),
        "TICKER": _tickers(f["number"]),
        "DISTCD": f["distribution"],
        "DLSTCD": np.select([f["unreported"], f["leaves"], f["last"]], [574, 233, 100], np.nan),
        "DLRET": pc.if_else(f["unreported"], "S", pc.if_else(f["last"] & ~f["leaves"], "A", final)),
        "BIDLO": sign * f["low"],
        "ASKHI": sign * f["high"],
        "PRC": np.where(f["leaves"] & ~f["traded_last"], 0, sign * f["close"]),
        "VOL": np.where(f["no_return"], -99, f["volume"]),
        "RET": pc.if_else(f["leaves"] & ~f["traded_last"], None, ret),
        "SHROUT": f["shares"],
        "CFACPR": f["factor"],
        "CFACSHR": f["factor"],
        "OPENPRC": f["open"],
    }


def _ciz(market: Market, chunk: Columns) -> dict[str, Any]:
    f = _crsp(chunk)
    final = compound(np.where(f["traded_last"], np.nan_to_num(f["ret"]), 0), f["exit_return"])
    final[f["unreported"]] = np.nan

    def while_listed(values: np.ndarray) -> np.ndarray:
        return np.where(f["leaves"], np.nan, values)

    return {
        "PERMNO": 10000 + f["number"],
        "Ticker": _tickers(f["number"]),
        "ShareType": _words(f["leaves"], "N/A", "NS"),
        "SecurityType": pc.if_else(f["leaves"], "N/A", _words(f["fund"], "FUND", "EQTY")),
        "SecuritySubType": _words(f["fund"], "ETF", "COM"),
        "USIncFlg": pa.repeat("Y", len(final)),
        "IssuerType": pa.repeat("CORP", len(final)),
        "PrimaryExch": _words(f["nasdaq"], "Q", "N"),
        "ConditionalType": pa.repeat("RW", len(final)),
        "TradingStatusFlg": _words(f["leaves"], "D", "A"),
        "DlyCalDt": market.calendar[f["day"]],
        "DlyDelFlg": _words(f["leaves"], "Y", "N"),
        "DlyPrc": np.where(f["leaves"], 0, f["close"]),
        "DlyCap": while_listed((f["close"] * f["shares"]).round(2)),
        "DlyRet": np.select([f["leaves"], f["no_return"]], [final, np.nan], f["ret"]),
        "DlyVol": pa.array(f["volume"], mask=f["leaves"] | f["no_return"]),
        "DlyLow": while_listed(f["low"]),
        "DlyHigh": while_listed(f["high"]),
        "DlyOpen": while_listed(f["open"]),
        "ShrOut": f["shares"],
        "DlyCumFacPr": f["factor"],
        "DisSeqNbr": (f["distribution"] - 1192) / 40,
        "DelRet": np.where(f["leaves"], final, np.nan),
        "DelActionType": _words(f["unreported"], "GDR", "MER"),
        "DelReasonType": _words(f["unreported"], "BKPY", "UNAV"),
    }


def _monthly(market: Market, chunk: Columns) -> dict[str, Any]:
    """CRSP's monthly CIZ file. A month's return holds any delisting's."""
    months = market.calendar.astype("datetime64[M]")
    starts = group_starts(chunk["number"] * len(months) + (months - months[0]).astype(int)[chunk["day"]])
    last = {name: values[np.append(starts[1:], len(values)) - 1] for name, values in chunk.items()}
    growth = (1 + np.nan_to_num(chunk["ret"])) * (1 + np.nan_to_num(chunk["exit_return"]))
    return {
        "PERMNO": 10000 + last["number"],
        "Ticker": _tickers(last["number"]),
        "MthCalDt": market.calendar[np.searchsorted(months, months[last["day"]], side="right") - 1],
        "MthDelFlg": _words(np.isnan(last["exit_return"]), "N", "P"),
        "MthPrc": last["close"].round(4),
        "MthCap": (last["close"] * last["shares"]).round(2),
        "MthRet": (np.multiply.reduceat(growth, starts) - 1).round(6),
        "MthVol": np.add.reduceat(chunk["volume"], starts),
    }


def write_members(path: Path, market: Market) -> None:
    """A synthetic index's spells. Most stocks are members throughout; the others join late, or leave and come back."""
    random, lines = np.random.default_rng([market.seed, 0]), ["permno,start,ending"]
    for number in range(market.stocks):
        first, early, late, last = market.calendar[[0, *np.sort(random.integers(market.days, size=2)), -1]]
        spells = {0: [(early, last)], 1: [(first, early), (late, last)]}.get(number % 5, [(first, last)])
        lines += [f"{10000 + number},{start},{end}" for start, end in spells]
    write_text(path, "\n".join(lines) + "\n")


def _words(condition: np.ndarray, if_true: str, if_false: str) -> pa.Array:
    return pc.if_else(condition, if_true, if_false)


def _tickers(number: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise("SYNTH", pa.array(number).cast(pa.string()), "")


SAMPLE_LAYOUTS = {"features": _features, "legacy": _legacy, "ciz": _ciz, "monthly": _monthly}
