"""A ledger of cash and shares in plain loops, which follows the rules of trading one order at a time."""

from collections import Counter, defaultdict
from dataclasses import dataclass

LONG = 1
SHORT = -1
NOTHING = 1e-12


@dataclass
class Portfolio:
    bought: int  # the day
    sold: int
    amounts: dict  # of money, by stock, with the short ones below zero


class SlowLedger:
    """Trades portfolios in a `SyntheticMarket`. It knows each day's gain only as the change in its own worth."""

    def __init__(self, market, portfolios):
        self.market = market
        self.portfolios = portfolios
        self.cash = 1.0
        self.shares = {}  # by portfolio, side and stock. A portfolio keeps those that could not be sold.
        self.paid = defaultdict(float)  # by portfolio and side
        self.earned = defaultdict(float)  # likewise: all its cash flows
        self.traded = defaultdict(float)  # likewise
        self.orders = Counter()  # by what stopped them
        self.amounts = Counter()
        self.gains = {}  # by day
        self.holdings = {}  # by day and stock

        worth = self.cash
        for day in range(market.days):
            self.trade(day)
            self.gains[day] = self.worth(day) - worth
            worth = self.worth(day)
            for (_, side, stock), shares in self.shares.items():
                if not market.has_left(stock, day):
                    value = side * shares * market.price[stock][day]
                    self.holdings[day, stock] = self.holdings.get((day, stock), 0) + value
        for (number, side, stock), shares in self.shares.items():
            self.earned[number, side] += side * shares * market.price[stock][-1]

    def worth(self, day):
        prices = self.market.price
        return self.cash + sum(side * shares * prices[stock][day] for (_, side, stock), shares in self.shares.items())

    def trade(self, day):
        market = self.market
        new = next((number for number, each in enumerate(self.portfolios) if each.bought == day), None)
        targets = {} if new is None else self.portfolios[new].amounts
        for_sale = {key: shares for key, shares in self.shares.items() if self.portfolios[key[0]].sold <= day}
        value = {key: shares * market.price[key[2]][day] for key, shares in for_sale.items()}

        held = defaultdict(float)  # of what is for sale, by side and stock
        overdue = defaultdict(float)  # by stock, with the short ones below zero
        for (number, side, stock), amount in value.items():
            if not market.has_left(stock, day):
                held[side, stock] += amount
                overdue[stock] += side * amount * (self.portfolios[number].sold < day)

        orders = {}
        stopped = {}
        kept = defaultdict(float)  # by side and stock, as the next two
        stuck = defaultdict(float)
        bought = defaultdict(float)
        for stock in market.price:
            orders[stock] = targets.get(stock, 0) - held[LONG, stock] + held[SHORT, stock]
            stopped[stock] = market.obstacle(stock, day, orders[stock]) if abs(orders[stock]) > NOTHING else None
            for side in (LONG, SHORT):
                wanted = max(side * targets.get(stock, 0), 0)
                kept[side, stock] = min(wanted, held[side, stock])
                if stopped[stock]:
                    stuck[side, stock] = held[side, stock] - kept[side, stock]
                else:
                    bought[side, stock] = wanted - kept[side, stock]

        unaffordable = defaultdict(float)  # by stock
        for side in (LONG, SHORT):
            in_use = sum(self.paid[number, side] for number, each in enumerate(self.portfolios) if each.sold > day)
            in_use += sum(kept[side, stock] + stuck[side, stock] for stock in market.price)
            purchases = sum(bought[side, stock] for stock in market.price)
            affordable = min(purchases, max(1 - in_use, 0))
            if affordable < purchases - NOTHING:
                for stock in market.price:
                    unaffordable[stock] += bought[side, stock] * (1 - affordable / purchases)
                    bought[side, stock] *= affordable / purchases

        for (number, side, stock), shares in for_sale.items():
            left = shares * stuck[side, stock] / held[side, stock] if stuck[side, stock] else 0
            self.set_shares(number, side, stock, left, day)
        for side, stock in kept:
            amount = kept[side, stock] + bought[side, stock]
            if amount:
                self.set_shares(new, side, stock, amount / market.price[stock][day], day)
                self.paid[new, side] += amount

        after = {key: kept[key] + bought[key] + stuck[key] for key in kept}
        self.charge(day, new, value, after, stopped)
        for stock, order in orders.items():
            self.count(order, -overdue[stock], stopped[stock], unaffordable[stock])

    def set_shares(self, number, side, stock, shares, day):
        cost = side * (shares - self.shares.pop((number, side, stock), 0)) * self.market.price[stock][day]
        self.cash -= cost
        self.earned[number, side] -= cost
        if shares:
            self.shares[number, side, stock] = shares

    def charge(self, day, new, value, after, stopped):
        """Note what pays costs. A side that is due counts as what it cost, and the last sales are free."""
        if day > self.portfolios[-1].bought or not (value or new is not None):
            return
        before = defaultdict(float)
        for (number, side, stock), amount in value.items():
            if self.portfolios[number].sold == day:
                worth = sum(each for key, each in value.items() if key[:2] == (number, side))
                amount *= self.paid[number, side] / worth
            before[side, stock] += amount
        last_sold = max((number for number, each in enumerate(self.portfolios) if each.sold <= day), default=None)
        for (side, stock), amount in after.items():
            if not stopped[stock] or self.market.has_left(stock, day):
                self.traded[last_sold if new is None else new, side] += abs(amount - before[side, stock])

    def count(self, order, retried, obstacle, unaffordable):
        """Count an order, less the part of it that was placed on an earlier day."""
        amount = abs(order) - abs(retried) if order * retried > 0 else abs(order)
        if amount <= NOTHING:
            return
        lacking = min(unaffordable, amount)
        self.orders[obstacle or ("NO_MONEY" if lacking > amount - NOTHING else "NONE")] += 1
        self.amounts[obstacle or "NONE"] += amount - lacking
        self.amounts["NO_MONEY"] += lacking


def slow_weights(scores, weighting, groups, buffer=0, replaced=None):
    """Return one date's weights by stock. `replaced` has the weights of the portfolio that they replace."""
    if weighting == "score":
        mean = sum(scores.values()) / len(scores)
        above = sum(max(score - mean, 0) for score in scores.values())
        return {stock: (score - mean) / above for stock, score in scores.items()}
    weights = {}
    for side in (LONG, SHORT):
        order = sorted(scores, key=scores.get, reverse=side == LONG)
        on_side = len(order) // groups
        in_band = min(on_side + round(buffer * len(order)), len(order) // 2)
        staying = [stock for stock in order[on_side:in_band] if side * (replaced or {}).get(stock, 0) > 0]
        members = order[:on_side] + staying
        weights |= dict.fromkeys(members, side / len(members))
    return weights
