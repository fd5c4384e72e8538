"""`data.universe`: only members are predicted."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import feature_frame, loaded, price_frame, saved, table_of
from processes import words_from_shell
from report_helpers import random_scores

import stocklstm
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
    assert "1 members in" in str(samples.table.doubts)


def test_a_universe_filters_a_feature_file_and_must_share_its_ids():
    path = saved("PERMNO,MbrStartDt,MbrEndDt\n10002,2020-01-06,2020-01-07\n", "members.csv")
    assert np.flatnonzero(table_of(feature_frame(), universe=path).index["eligible"]).tolist() == [63, 64]
    with pytest.raises(UserError, match="same kind of id"):
        table_of(PRICES, universe=path)


def test_an_id_as_r_writes_it_matches():
    path = saved(f"gvkey,from,thru\n1e+05,{DAYS[0].date()},\n", "members.csv")
    eligible = table_of(PRICES.assign(id=PRICES.id + 100_000), universe=path).index["eligible"]
    assert np.flatnonzero(eligible).tolist() == [*range(60)]


BY_DATE = pd.DataFrame({"id": range(8), "date": DAYS[0]})
BY_SPELL = pd.DataFrame({"id": range(8), "start": DAYS[0], "end": DAYS[-1]})


@pytest.mark.parametrize("form", [BY_DATE, BY_SPELL], ids=["by date", "by spell"])
@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("in_sp500", [0, 1]),
        ("in_sp500", ["0.00", "1.00"]),
        ("member", ["N", "Y"]),
        ("membership", ["Out", "In"]),
        ("Is Constituent", [False, True]),
        ("flag", [None, 1]),
    ],
)
def test_a_flag_chooses_the_members(form, name, cells):
    table = table_of(PRICES, features=["ret_1"], universe=saved(form.assign(**{name: cells * 4}), "members.csv"))
    assert table.index["eligible"].tolist() == (PRICES.id % 2 == 1).tolist()
    assert table.counts["rows of the universe that are flagged as no members"] == 4
    assert not table.doubts


def test_a_flag_that_may_mean_anything_is_refused_until_it_is_named(command):
    members = saved(BY_DATE.assign(q=["no", "yes"] * 4), "members.csv")
    words = ["prepare", f"--data.path={saved(PRICES)}", "--data.features=[ret_1]", "--data.look_back=2"]
    said = command(*words, f"--data.universe={members}", status=2)
    advice = re.search(r"marks the members, write (.*?)\s+To go on", said, re.DOTALL)[1]
    assert re.search(r"not in the universe\s+240", command(*words, *words_from_shell(advice)))
    with pytest.raises(UserError, match="universe_column"):
        stocklstm.report(random_scores(PRICES), PRICES, overrides={"data.universe": members})


@pytest.mark.parametrize(
    ("columns", "is_doubted"),
    [
        ({"index_name": [*"ab"] * 4}, True),
        ({"weight": [0, 0.25] * 4}, True),
        ({"member": 1, "delisted": [0, 1] * 4}, True),
        ({"index_name": "a", "index_weight": [0.1, 0.15] * 4, "index": range(8), "current": 1}, False),
        ({"exchange": [*"NQ"] * 4, "shares": [0, 1, 2, 1] * 2}, False),
    ],
)
def test_other_columns_are_doubted_only_if_they_may_choose_rows(columns, is_doubted):
    table = table_of(PRICES, features=["ret_1"], universe=saved(BY_DATE.assign(**columns), "members.csv"))
    assert [doubt.name for doubt in table.doubts] == ["universe_column"] * is_doubted
