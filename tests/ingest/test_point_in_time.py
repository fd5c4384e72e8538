"""Nothing that happens later changes an earlier forecast, whichever file it is in."""

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, price_frame

import stocklstm

DATES = pd.bdate_range("2001-01-01", periods=150)
TODAY = DATES[130]


def data_files(change_the_future):
    prices = price_frame(stocks=9, periods=150)
    vix = pd.DataFrame({"date": DATES, "vix": np.sin(range(150))})
    books = prices[::7][["id", "date"]].copy()
    books["book"] = 1.0 + np.arange(len(books)) % 5
    claims = pd.DataFrame({"date": pd.date_range("2000-12-02", periods=34, freq="W-SAT"), "claims": np.cos(range(34))})
    output = pd.DataFrame({"date": pd.date_range("2000-09-01", periods=12, freq="MS"), "output": np.cos(range(12))})
    members = pd.DataFrame({"id": range(9), "start": DATES[:45:5], "end": [DATES[140], *[None] * 8]})
    delistings = pd.DataFrame({"permno": [1, 2, 3], "date": [DATES[110], DATES[141], DATES[145]], "dlret": -0.3})
    prices = prices[(prices.id != 1) | (prices.date <= DATES[110])]
    if change_the_future:
        prices.loc[prices.date > TODAY, "ret"] *= -2
        vix, books, claims, output, delistings = map(with_other_later_rows, (vix, books, claims, output, delistings))
        members = pd.concat(
            [members[1:], members[:1].assign(end=DATES[135]), members[:1].assign(start=DATES[145], end=None)]
        )
    joins = [vix, books, claims, output]
    return {"path": prices, "universe": members, "delistings": delistings, "join": joins}


def with_other_later_rows(side):
    """Of the later rows, the first is removed, and the others are redated and changed. One more is added."""
    later = side[side.date > TODAY]
    added = later[:1].assign(date=TODAY + pd.Timedelta(days=1))
    moved = later[1:].assign(date=later.date[1:] + pd.Timedelta(days=3))
    changed = pd.concat([added, moved])
    changed[side.columns[-1]] *= -2
    return pd.concat([side[side.date <= TODAY], changed])


@pytest.mark.parametrize(
    ("target", "network", "scaling"),
    [("rank", "gru", "rank"), ("return", "mlp", "standard"), ("classes", "linear", "robust")],
)
def test_the_future_changes_no_weight_and_no_earlier_forecast(target, network, scaling):
    def forecasts(change_the_future):
        data = {
            **data_files(change_the_future),
            "target": target,
            "features": ["ret_1", "excess_5"],
            "look_back": 4,
            "horizon": 2,
            "scaling": scaling,
            "scoring": "shared",
            "test_start": "2001-06-01",
        }
        run = stocklstm.fit(None, TINY | {"data": data, "model.network": network, "trainer.max_epochs": 1})
        found = stocklstm.report(run).predictions
        found = found[found.date <= TODAY].filter(regex="score|logistic|ridge|trees|reversal|momentum")
        return found.reset_index(drop=True)

    before = forecasts(change_the_future=False)
    assert len(before) > 150
    assert "trees" in before
    pd.testing.assert_frame_equal(before, forecasts(change_the_future=True), atol=1e-6)
