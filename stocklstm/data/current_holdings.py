"""The file of `predict --current`: what the user holds now."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stocklstm import console
from stocklstm.config.side_files import Entry, SideOptions
from stocklstm.data.convert.column_names import BASIC_NAMES
from stocklstm.data.convert.recognise.first_rows import first_cells
from stocklstm.data.convert.side_files.reader import SideReader, known_names
from stocklstm.data.read.ids import ABSENT
from stocklstm.data.table import Table
from stocklstm.errors import UserError

_NAMES = {"weight": "weight weights currentweight position holding", "date": BASIC_NAMES["date"]}
_MOST_GROSS = 10  # the strategy's is about 2. Far more means shares, money or per cents.


@dataclass(frozen=True)
class Current:
    held: pd.DataFrame  # each position's `id` as text, its `stock` in the table or ABSENT, and its `weight`

    def weights_of(self, stocks: np.ndarray) -> np.ndarray:
        known = self.held[self.held["stock"] != ABSENT]
        return known.set_index("stock")["weight"].reindex(stocks, fill_value=0.0).to_numpy()

    def apart_from(self, stocks: np.ndarray) -> pd.DataFrame:
        return self.held[~self.held["stock"].isin(stocks) & (self.held["weight"] != 0)]


def read_current(entry: Entry, table: Table) -> Current:
    """Of a file with dates, such as an earlier output or a report's holdings, only the last date counts."""
    reader = SideReader(SideOptions.of("current", entry))
    with reader.header(known_names(_NAMES)) as header:
        roles = reader.roles(header, _NAMES)
        ids = reader.ids(header)
        if not ids or "weight" not in roles:
            raise reader.missing_columns(header, "file of holdings", ids, roles, ["weight"])
        if not any(first_cells(header, [ids[0], roles["weight"]]).values()):  # nothing is held yet
            return Current(pd.DataFrame({"id": [], "stock": [], "weight": []}))
        file = reader.read(header, [*ids, *roles.values()])
        held = file.stocks(ids, table.ids)
        held["weight"] = file.numbers(roles["weight"])[held["row"]]
        if "date" in roles:
            dates = file.dates(roles["date"])[held["row"]]
            held = held[dates == dates.max()]

        for is_wrong, cause in [
            (held["weight"].isna(), "the weight is blank. Write 0 if you hold none"),
            (held.duplicated("key"), "this id stands for two rows or two stocks. Give each stock once"),
        ]:
            if is_wrong.any():
                raise UserError(f"{file.rows.place(held['row'][is_wrong].iloc[0], roles['weight'])}: {cause}.")
        own_cells = file.rows.columns[ids[0]].take(held["row"].to_numpy()).to_pylist()

    for warning in reader.warnings:
        console.warn(warning)
    gross = held["weight"].abs().sum()
    if gross > _MOST_GROSS:
        fix = "Give each as a share of all the money, such as 0.02, or -0.02 for a short."
        raise UserError(f"{reader.options.path}: the weights add up to {gross:,.4g} in size. {fix}")
    names = [
        str(cell).strip() if stock == ABSENT else str(table.ids[stock])
        for stock, cell in zip(held["stock"], own_cells, strict=True)
    ]
    return Current(held.assign(id=names)[["id", "stock", "weight"]])
