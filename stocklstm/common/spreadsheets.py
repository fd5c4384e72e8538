"""Write tables so that text stays text in a spreadsheet."""

import io

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

# A spreadsheet runs a cell that starts like this as a formula, unless it is a plain negative number.
_FORMULA = r"^(\s*[=+@]|\s*-.*[^\d.e-]|[\t\r])"


def escape_formulas(table: pa.Table) -> tuple[pa.Table, int]:
    """Put an apostrophe before each text cell that would run as a formula, and count those cells."""
    changed = 0
    for position, column in enumerate(table.columns):
        if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
            continue
        is_formula = pc.match_substring_regex(column, _FORMULA)
        with_apostrophe = pc.utf8_replace_slice(column, 0, 0, "'")
        escaped = pc.if_else(is_formula, with_apostrophe, column)
        table = table.set_column(position, table.column_names[position], escaped)
        changed += pc.sum(is_formula).as_py() or 0
    return table, changed


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """Return a CSV file without the frame's index, with formulas escaped in the columns' names and in the cells."""
    frame = frame.set_axis(_escaped_names(frame), axis=1)
    # A column of Python objects may mix types, which Arrow refuses.
    as_text = {name: "string" for name in frame.columns if frame[name].dtype == object}
    table = pa.Table.from_pandas(frame.astype(as_text), preserve_index=False)
    table, _ = escape_formulas(table)
    content = io.BytesIO()
    pyarrow.csv.write_csv(table, content)
    return content.getvalue()


def _escaped_names(frame: pd.DataFrame) -> list[str]:
    names = pa.table({"name": [str(name) for name in frame.columns]})
    escaped, _ = escape_formulas(names)
    return escaped["name"].to_pylist()
