"""Write tables so that text stays text in a spreadsheet."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stocklstm.storage import atomic_file

# A spreadsheet runs a cell that starts like this as a formula, unless it is a plain negative number.
_FORMULA = r"^(\s*[=+@]|\s*-.*[^\d.e-]|[\t\r])"


def escape_formulas(table: pa.Table) -> tuple[pa.Table, int]:
    """Put an apostrophe before each text cell that would run as a formula. Also returns how many were changed."""
    changed = 0
    for i, column in enumerate(table.columns):
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            risky = pc.match_substring_regex(column, _FORMULA)
            changed += pc.sum(risky).as_py() or 0
            marked = pc.utf8_replace_slice(column, 0, 0, "'")
            table = table.set_column(i, table.column_names[i], pc.if_else(risky, marked, column))
    return table, changed


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    names = escape_formulas(pa.table({"name": [*map(str, frame.columns)]}))[0]["name"]
    frame = frame.set_axis(names.to_pylist(), axis=1)
    texts = {name: "string" for name in frame.columns if frame[name].dtype == object}
    with atomic_file(path) as file:
        pyarrow.csv.write_csv(escape_formulas(pa.Table.from_pandas(frame.astype(texts), preserve_index=False))[0], file)
