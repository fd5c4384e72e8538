"""What is known of each window's outcome: the columns that predictions have beside the model's own."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from stocklstm.data.store.frames import ATTRIBUTE, PANDAS_ATTRIBUTES
from stocklstm.data.table import FEATURE_FILE, NO_LABEL
from stocklstm.data.windows.samples import Samples
from stocklstm.storage import FORMAT_VERSIONS


@dataclass(frozen=True)
class LabelFacts:
    """What scores forecast. A DataFrame holds this in its `attrs`, and a Parquet file where pandas keeps those."""

    horizon: int
    label_lag: int
    period: str
    target: str
    column: str | None  # the label's, in a feature file

    @classmethod
    def of(cls, samples: Samples) -> "LabelFacts":
        table = samples.table
        column = table.label if table.kind == FEATURE_FILE else None
        return cls(table.horizon, samples.options.label_lag, table.period.name, samples.options.target, column)

    @classmethod
    def in_file(cls, path: Path) -> "LabelFacts | None":
        """None unless it is a Parquet file that has them."""
        try:
            stored = json.loads(pq.read_schema(path).metadata[PANDAS_ATTRIBUTES])[ATTRIBUTE]
            return cls(**{name: stored[name] for name in cls.__annotations__})
        except (pa.ArrowException, OSError, KeyError, TypeError, ValueError):
            return None

    def as_attributes(self) -> dict[str, Any]:
        return {ATTRIBUTE: {"format_version": FORMAT_VERSIONS["predictions"], **asdict(self)}}

    def as_metadata(self) -> dict[bytes, str]:
        return {PANDAS_ATTRIBUTES: json.dumps(self.as_attributes())}


def outcomes(samples: Samples, end_rows: np.ndarray) -> Iterator[tuple[np.ndarray, pa.Table]]:
    """For a group of stocks at a time: its end rows, and their id, date and what is known of the outcome."""
    table = samples.table
    names = ["id", "date", *(name for name in ("forward_return", "market_cap") if name in table.columns)]
    if table.label and table.classes:
        names.append(table.label)
    for rows, chunk in table.chunks(names):
        first, stop = np.searchsorted(end_rows, [rows.start, rows.stop])
        if first < stop:
            yield end_rows[first:stop], _outcomes_in(chunk, rows.start, samples, end_rows[first:stop])


def as_frame(tables: Iterable[pa.Table]) -> pd.DataFrame:
    return pa.concat_tables(tables).to_pandas(date_as_object=False)


def _outcomes_in(chunk: pa.Table, first_row: int, samples: Samples, end_rows: np.ndarray) -> pa.Table:
    table = samples.table
    lag = samples.options.label_lag
    own_rows = end_rows - first_row
    # The label and the return are `lag` rows after the end row, since the trade comes that many days later.
    outcome_rows = own_rows + lag
    columns = {"id": chunk["id"].take(own_rows), "date": chunk["date"].take(own_rows)}
    if table.label and table.classes:  # as the file spells them, and not by their numbers
        is_unlabelled = samples.labels[end_rows] == NO_LABEL
        columns["label"] = chunk[table.label].take(pa.array(outcome_rows, mask=is_unlabelled))
    elif table.label:
        columns["label"] = pa.array(samples.labels[end_rows], from_pandas=True)
    if "forward_return" in table.columns:
        is_another_stock = table.stock_of(end_rows + lag) != table.stock_of(end_rows)
        columns["forward_return"] = chunk["forward_return"].take(pa.array(outcome_rows, mask=is_another_stock))
    if "market_cap" in table.columns:
        columns["market_cap"] = chunk["market_cap"].take(own_rows)
    return pa.table(columns)
