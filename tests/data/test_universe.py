"""`data.universe`: only members are predicted."""

import numpy as np
import pandas as pd
import pytest
from helpers import feature_frame, loaded, price_frame, saved, table_of

from stocklstm import StockDataModule, UserError

PRICES = price_frame(stocks=8, periods=60)
DAYS = PRICES.date.unique()
SPELLS = [(0, 10, 19), (0, 15, 25), (0, 40, 59), (1, 30, 30), *((stock, 0, 59) for stock in range(2, 7)), (99, 0, 9)]


def spells(header="permno,start,ending", separator=",", open_end=None):
    """`open_end` is written for the spells that last to the end of the prices."""
    lines = [header] if header else []
    for stock, first, last in SPELLS:
        end = open_end if last == 59 and open_end is not None else DAYS[last].date()
        lines.append(separator.join(map(str, (stock, DAYS[first].date(), end))))
    return saved("\n".join(lines), "members.txt")


@pytest.mark.parametrize(
    "form",
    [{}, {"header": "Ticker;Start_Date;End_Date", "separator": ";", "open_end": ""}, {"header": "", "separator": "\t"}],
)
def test_only_members_are_predicted_and_ranked_and_their_history_still_counts(form):
    samples = loaded(
        StockDataModule(saved(PRICES), universe=spells(**form), look_back=5, horizon=1, quantiles=2)
    ).samples
    rows = pd.read_parquet(samples.table.parquet)
    members = {(stock, DAYS[day]) for stock, first, last in SPELLS for day in range(first, last + 1)}
    assert rows.eligible.tolist() == [key in members for key in zip(PRICES.id, PRICES.date, strict=True)]
    assert rows.eligible[samples.all_end_rows()].all() and 60 + 30 in samples.all_end_rows()
    inside = rows[rows.eligible].dropna(subset="forward_return")
    assert (
        inside.cumret_1d_y == (inside.forward_return > inside.groupby("date").forward_return.transform("median"))
    ).all()
    assert "1 members in" in str(samples.table.warnings)


def test_a_universe_filters_a_feature_file_and_must_share_its_ids():
    path = saved("PERMNO,MbrStartDt,MbrEndDt\n10002,2020-01-06,2020-01-07\n", "members.csv")
    assert np.flatnonzero(table_of(feature_frame(), universe=path).index["eligible"]).tolist() == [63, 64]
    with pytest.raises(UserError, match="same kind of id"):
        table_of(PRICES, universe=path)


def test_an_id_as_r_writes_it_matches():
    path = saved(f"gvkey,from,thru\n1e+05,{DAYS[0].date()},\n", "members.csv")
    eligible = table_of(PRICES.assign(id=PRICES.id + 100_000), universe=path).index["eligible"]
    assert np.flatnonzero(eligible).tolist() == [*range(60)]
