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
    first_stock_leaves = DATES[140]
    if change_the_future:
        prices.loc[prices.date > TODAY, "ret"] *= -2
        vix.loc[vix.date > TODAY, "vix"] *= -2
        books.loc[books.date > TODAY, "book"] *= -2
        first_stock_leaves = DATES[135]
    members = pd.DataFrame({"id": range(9), "start": DATES[:45:5], "end": [first_stock_leaves, *[None] * 8]})
    return {"path": prices, "universe": members, "join": [vix, {"path": books, "lag": 2}]}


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
