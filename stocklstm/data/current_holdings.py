"""The file of `predict --current`: what the user holds now."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stocklstm.config.options import ReadingOptions
from stocklstm.data.convert.column_names import BASIC_NAMES, SIDE_FILE_ID_NAMES, names_in, simple_name
from stocklstm.data.convert.roles import find_roles, id_columns
from stocklstm.data.read.side_files import ABSENT, SideFile, side_header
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


def read_current(path: str, table: Table) -> Current:
    """Of a file with dates, such as an earlier output or a report's holdings, only the last date counts."""
    known = names_in({"id": SIDE_FILE_ID_NAMES, **_NAMES})
    with side_header(path, "current", None, lambda name: simple_name(name) in known) as header:
        roles = find_roles(header, ReadingOptions(), _NAMES)
        ids = id_columns(header)
        if not ids or "weight" not in roles:
            raise header.error("this is no file of holdings", "It needs the columns id and weight.")
        file = SideFile.read(header, [*ids, *roles.values()], None)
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

    gross = held["weight"].abs().sum()
    if gross > _MOST_GROSS:
        fix = "Give each as a share of all the money, such as 0.02, or -0.02 for a short."
        raise UserError(f"{path}: the weights add up to {gross:,.4g} in size. {fix}")
    names = [
        str(cell).strip() if stock == ABSENT else str(table.ids[stock])
        for stock, cell in zip(held["stock"], own_cells, strict=True)
    ]
    return Current(held.assign(id=names)[["id", "stock", "weight"]])
