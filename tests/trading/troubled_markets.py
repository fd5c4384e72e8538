"""Seeded synthetic markets in which orders fail, and a short way from a price file to the simulator's ledger."""

import numpy as np
import pandas as pd
from helpers import table_of

from stocklstm.config.commands import PositionOptions
from stocklstm.evaluation.performance import backtest
from stocklstm.trading.cross_sections import CrossSections
from stocklstm.trading.funds import holding_for, holding_of_fund, index_of, market_for
from stocklstm.trading.holding import Holding
from stocklstm.trading.optimiser import policy_of
from stocklstm.trading.policies import Candidates, Sort

LIMIT = 0.1
GROUPS = 3
HALTS = ("NO_ROW", "NO_PRICE", "NO_VOLUME", "SUSPENDED")
SCORE_DAYS = {
    "daily": range(2, 70),
    "every third": range(2, 70, 3),
    "every tenth": range(2, 70, 10),
    "uneven": [2, 12, 21, 32, 42, 53, 61],
    "with holes": [day for day in range(2, 70) if day % 7 and not 30 < day < 42],
}


class SyntheticMarket:
    """What really happened to each stock, beside the `rows` in which a vendor would write it down.

    Of the first four stocks, two are delisted, one of them after a halt, and two leave without a word. The whole market
    closes once for eight weekdays.
    """

    def __init__(self, seed, stocks=14, days=70, has_leavers=True):
        self.random = np.random.default_rng(seed)
        self.days = days
        self.dates = pd.bdate_range("2020-01-01", periods=days + 8).delete(range(25, 33))
        self.price = {}  # by stock: each day's last true price
        self.events = {}  # by stock and day
        self.left_on = {}
        rows = []
        for stock in range(stocks):
            self._plan(stock, has_leavers)
            rows += self._live(stock)
        self.rows = pd.DataFrame(rows)

    def has_left(self, stock, day):
        return day >= self.left_on.get(stock, self.days)

    def obstacle(self, stock, day, order):
        event = "DELISTED" if self.has_left(stock, day) else self.events.get((stock, day))
        is_allowed = event == ("LOWER_LIMIT" if order > 0 else "UPPER_LIMIT")
        return None if is_allowed else event

    def scores(self, days):
        """Return persistent scores for most of the rows that have a price on these days."""
        rows = self.rows[self.rows.close.notna() & (self.rows.suspended == 0) & self.rows.date.isin(self.dates[days])]
        score = self.random.normal(size=len(self.price))[rows.id] + self.random.normal(size=len(rows))
        return rows[["id", "date"]].assign(score=score)[self.random.random(len(rows)) < 0.9]

    def _plan(self, stock, has_leavers):
        random = self.random
        last = self.days
        if stock < (4 if has_leavers else 2):
            last = self.left_on[stock] = int(random.integers(25, self.days - 12))
        if has_leavers and stock in (2, 3):  # for two weeks, nobody knows that it has left
            self.events |= {(stock, day): "NO_ROW" for day in range(last, last + 10)}
            self.left_on[stock] += 10
        if stock == 0:
            last -= 7
            self.events |= {(stock, day): "NO_ROW" for day in range(last, last + 7)}
        day = int(random.integers(3, 12))
        while day < last - 8:
            event = str(random.choice([*HALTS, "BAD_PRINT", *["UPPER_LIMIT", "LOWER_LIMIT"] * 2]))
            length = 1 if event == "BAD_PRINT" else int(random.integers(1, 8 if event in HALTS else 4))
            self.events |= {(stock, day + ahead): event for ahead in range(length)}
            day += length + int(random.integers(2, 14))

    def _live(self, stock):
        price = 100.0
        self.price[stock] = []
        rows = []
        for day, date in enumerate(self.dates):
            event = self.events.get((stock, day))
            row = {"id": stock, "date": date, "volume": 1000, "suspended": 0, "dlret": np.nan}
            if self.has_left(stock, day):
                if stock < 2 and day == self.left_on[stock]:
                    price *= 0.1
                    rows.append(row | {"volume": np.nan, "dlret": -0.9})
            else:
                price *= 1 + self._move(event, self.events.get((stock, day - 1)))
                if event != "NO_ROW":
                    rows.append(row | _bar(price, event))
            self.price[stock].append(price)
        return rows

    def _move(self, event, event_before):
        if event in (*HALTS, "BAD_PRINT"):
            return 0
        if event:
            return LIMIT if event == "UPPER_LIMIT" else -LIMIT
        if event_before in HALTS:
            return self.random.choice([-0.25, 0.2])
        return self.random.uniform(-0.03, 0.03)


def _bar(price, event):
    if event == "NO_PRICE":
        return {"volume": np.nan}
    close = price / 4 if event == "BAD_PRINT" else price
    return {
        "close": close,
        "high": close * (1 if event == "UPPER_LIMIT" else 1.01),
        "low": close * (1 if event == "LOWER_LIMIT" else 0.99),
        "volume": 0 if event == "NO_VOLUME" else 1000,
        "suspended": int(event == "SUSPENDED"),
    }


def traded(rows, scores, *, hold=None, lag=1, weighting="equal", sort=None, price_limits="auto", cost_bps=10, **fund):
    """Read a price file and trade scores in it, on every date that has them. `scores` has id, date and score."""
    table = table_of(rows, features=["ret_1"], horizon=1)
    all_rows = np.arange(table.rows)
    keys = pd.DataFrame(
        {"id": np.array(table.ids)[table.stock_of(all_rows)], "date": table.calendar[table.index["day"]]}
    )
    frame = keys.assign(end_row=all_rows).astype(scores.dtypes[["id", "date"]]).merge(scores)
    options = PositionOptions(hold=hold, **fund)
    index = index_of(options, table)
    holding = Holding(market_for(table, frame.end_row.to_numpy(), price_limits, index), lag)
    sections = CrossSections(frame.date)
    holding = holding_for(weighting, holding_of_fund(holding, options, index, frame), sections.dates)
    candidates = Candidates.among(frame, sections, holding, sort or Sort(GROUPS), weighting)
    return backtest(
        candidates.schedule, policy_of(candidates, sections.rank(frame.score), 10, cost_bps), in_detail=True
    )


def by_date_and_id(test, matrix):
    """Label one of a ledger's matrices."""
    market = test.holding.market
    dates = pd.DatetimeIndex(market.table.calendar[market.first_day :])
    return pd.DataFrame(matrix, dates, np.array(market.table.ids)[market.stocks].astype(int))
