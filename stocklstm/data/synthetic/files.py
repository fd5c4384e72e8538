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

from stocklstm import console
from stocklstm.data.synthetic.crsp_layouts import ciz_columns, legacy_columns, monthly_columns
from stocklstm.data.synthetic.feature_layout import feature_columns
from stocklstm.data.synthetic.market import Market, StockDays
from stocklstm.data.synthetic.names import FIRST_PERMNO
from stocklstm.storage import atomic_file, write_text

SAMPLE_LAYOUTS: dict[str, Callable[[Market, StockDays], dict[str, Any]]] = {
    "features": feature_columns,
    "legacy": legacy_columns,
    "ciz": ciz_columns,
    "monthly": monthly_columns,
}


def write_sample(path: Path, market: Market | None = None, layout: str = "features") -> int:
    """Write CSV, gzipped CSV or Parquet, by the path's ending. Returns the number of rows."""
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
    """A synthetic index's spells. Most stocks are members throughout; the others join late, or leave and come back."""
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
    """The header is written here, since Arrow would put quotes around the names."""
    file.write(",".join(schema.names).encode() + b"\n")
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    return pyarrow.csv.CSVWriter(file, schema, write_options=options)
