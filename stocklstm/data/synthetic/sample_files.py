"""Write a synthetic market to a file, in one of several layouts."""

import gzip
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from stocklstm.common import console
from stocklstm.common.storage import atomic_file, write_text
from stocklstm.data.synthetic.crsp_layouts import ciz_columns, legacy_columns, monthly_columns
from stocklstm.data.synthetic.market import FIRST_PERMNO, VOLATILITY, Market, StockDays, permnos, tickers
from stocklstm.ingest.features import BUILT_IN, built_in_node
from stocklstm.ingest.formulas.compute import compute
from stocklstm.ingest.formulas.graph import Graph
from stocklstm.ingest.history import History, with_levels
from stocklstm.ingest.prices.price_labels import forward_returns

_TERCILE = 0.4307 * VOLATILITY  # a third of a normal distribution lies above it


def write_sample(path: Path, market: Market | None = None, layout: str = "features") -> int:
    """Write CSV, gzipped CSV or Parquet, by the path's ending, and return the number of rows."""
    market = market or Market()
    rows = 0
    writer = None
    with ExitStack() as stack:
        file = stack.enter_context(atomic_file(path))
        bar = stack.enter_context(console.progress("Writing synthetic data", market.stocks, " stocks"))
        for chunk in market.chunks():
            columns = SAMPLE_LAYOUTS[layout](market, chunk)
            table = pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})
            if writer is None:  # the first chunk gives the columns' types
                writer = stack.enter_context(_table_writer(file, path.suffix, table.schema))
            writer.write_table(table)
            rows += len(table)
            stocks_written = int(chunk.number[-1]) + 1
            bar.update(stocks_written - bar.n)
    return rows


def write_members(path: Path, market: Market) -> None:
    """Write an index's membership. Most stocks are in it throughout; others join late, or leave and come back."""
    random = np.random.default_rng([market.seed, 0])
    calendar = market.calendar
    first = calendar[0]
    last = calendar[-1]
    lines = ["permno,start,ending"]
    for number in range(market.stocks):
        early, late = calendar[np.sort(random.integers(market.days, size=2))]
        if number % 5 == 0:
            spells = [(early, last)]
        elif number % 5 == 1:
            spells = [(first, early), (late, last)]
        else:
            spells = [(first, last)]
        lines += [f"{FIRST_PERMNO + number},{start},{end}" for start, end in spells]
    write_text(path, "\n".join(lines) + "\n")


@contextmanager
def _table_writer(file: Any, suffix: str, schema: pa.Schema) -> Iterator[Any]:
    if suffix == ".parquet":
        with pq.ParquetWriter(file, schema) as writer:
            yield writer
    elif suffix == ".gz":
        # With no name and no time in it, one seed always gives the same bytes.
        packed = gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0)
        with packed, _csv_writer(packed, schema) as writer:
            yield writer
    else:
        with _csv_writer(file, schema) as writer:
            yield writer


def _csv_writer(file: Any, schema: pa.Schema) -> pyarrow.csv.CSVWriter:
    """Write the header, and return a writer for the rows. Arrow's own header would put quotes around the names."""
    file.write(",".join(schema.names).encode() + b"\n")
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    return pyarrow.csv.CSVWriter(file, schema, write_options=options)


# The layout of a feature file


def _feature_columns(market: Market, rows: StockDays) -> dict[str, Any]:
    """Return a feature file of 43 columns."""
    index_returns = market.index_returns[rows.day]
    features = _features(rows, index_returns)
    # Columns that are no features stand among the features, as they do in users' files.
    columns = [
        ("PERMNO", permnos(rows.number)),
        ("date", market.calendar[rows.day]),
        *features[:1],
        ("TICKER", tickers(rows.number)),
        *features[1:3],
        ("PRC", rows.close.round(2)),
        ("forward_return", _forward(market, rows, rows.ret, 5).round(6)),
        *features[3:],
        ("cumret_5d_y", _label(market, rows, index_returns, 5)),
        ("cumret_20d_y", _label(market, rows, index_returns, 20)),
    ]
    return dict(columns)


def _features(rows: StockDays, index_returns: np.ndarray) -> list[tuple[str, np.ndarray]]:
    columns = rows.as_columns() | {"market_cap": rows.close * rows.shares}
    # A chunk holds only some of the stocks, so typical values stand in for the market's averages.
    averages = {
        "ret": index_returns,
        "log_cap": np.full(len(rows), 13.6),
        "log_traded_value": np.full(len(rows), 15.3),
    }
    graph = Graph()
    nodes = [built_in_node(graph, name) for name in BUILT_IN]
    history = History(with_levels(rows.number, columns, is_as_traded=False), averages)
    inputs = history.inputs({name for node in nodes for name in node.columns})
    return list(zip(BUILT_IN, compute(nodes, rows.number, inputs), strict=True))


def _label(market: Market, rows: StockDays, index_returns: np.ndarray, days: int) -> np.ndarray:
    """Return the tercile of the forward return in excess of the index's."""
    excess = _forward(market, rows, rows.ret - index_returns, days)
    at_daily_scale = excess / days**0.5
    tercile = np.digitize(at_daily_scale, [-_TERCILE, _TERCILE])
    return np.where(np.isnan(excess), np.nan, tercile)


def _forward(market: Market, rows: StockDays, returns: np.ndarray, days: int) -> np.ndarray:
    return forward_returns(rows.number, rows.day, returns, days, market.days - 1)


SAMPLE_LAYOUTS: dict[str, Callable[[Market, StockDays], dict[str, Any]]] = {
    "features": _feature_columns,
    "legacy": legacy_columns,
    "ciz": ciz_columns,
    "monthly": monthly_columns,
}
