"""A strategy's positions, and what each day's close does to them. Numba compiles this, since a report runs it often.

A position is a number of units of the market's level, and is below zero if it is short. Where the sides stand apart,
side 0 is long and side 1 is short, and both are above zero.
"""

from functools import cache
from typing import NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable

from stocklstm.common.compiling import Function, compile_once
from stocklstm.ingest.table import Obstacle
from stocklstm.trading.liquidity import Liquidity
from stocklstm.trading.market import Market

_DUST = 1e-12  # what rounding leaves of an amount
_NONE = -1  # in place of a portfolio's number
_HELD, _AT_COST = 0, 1  # among a book's `amounts`
_FILLED = int(Obstacle.NONE)
_NO_MONEY = int(Obstacle.NO_MONEY)
_TOO_LARGE = int(Obstacle.TOO_LARGE)


class Ledger(NamedTuple):
    """What a strategy earned and traded. A side is 0 for long, and 1 for short."""

    earned: np.ndarray  # [portfolios, sides], until its last share is sold
    traded: np.ndarray  # [portfolios, sides]: bought plus sold
    charges: np.ndarray  # [portfolios, sides]: for market impact and for borrowing
    gains: np.ndarray  # for each day of the market
    traded_by_day: np.ndarray
    orders: np.ndarray  # their number, by what stopped them
    amounts: np.ndarray  # their value, likewise
    # These are [days, stocks] from a simulation in detail, and else have no rows.
    weights: np.ndarray  # after each close's trades
    planned: np.ndarray  # what that close's signals order, with what stays open

    @classmethod
    def empty(cls, portfolios: int, days: int, stocks: int, in_detail: bool) -> "Ledger":
        by_day_and_stock = (days if in_detail else 0, stocks)
        return cls(
            earned=np.zeros((portfolios, 2)),
            traded=np.zeros((portfolios, 2)),
            charges=np.zeros((portfolios, 2)),
            gains=np.zeros(days),
            traded_by_day=np.zeros(days),
            orders=np.zeros(len(Obstacle)),
            amounts=np.zeros(len(Obstacle)),
            weights=np.zeros(by_day_and_stock),
            planned=np.zeros(by_day_and_stock),
        )


class Quotes(NamedTuple):
    """The matrices of a `Market` and its `Liquidity`. Those that it lacks have no rows."""

    level: np.ndarray
    payoff: np.ndarray
    to_buy: np.ndarray
    to_sell: np.ndarray
    is_listed: np.ndarray
    impact: np.ndarray
    most_filled: np.ndarray

    @classmethod
    def of(cls, market: Market, liquidity: Liquidity | None) -> "Quotes":
        none = market.level[:0]
        payoff = none if market.payoff is None else market.payoff
        of_size = (liquidity.impact, liquidity.most_filled) if liquidity else (none, none)
        matrices = (market.level, payoff, market.to_buy, market.to_sell, market.is_listed, *of_size)
        return cls(*(np.require(matrix, requirements=["C", "W"]) for matrix in matrices))


class Plan(NamedTuple):
    """Each portfolio's days in the market, its share of the money and its weights."""

    purchase_days: np.ndarray
    sale_days: np.ndarray
    shares: np.ndarray
    targets: np.ndarray
    lag: int
    sells_between_rows: bool  # a holding is shorter than a period, so no sale is netted with a purchase
    is_in_shares: bool  # the targets are weights at the signal's close, and not at the purchase's
    capital: float
    borrow_rate: float  # for each period


class Book(NamedTuple):
    """The positions. A portfolio's are its lot, which has a slot while it is open."""

    portfolios: np.ndarray  # [slots]: whose lot is in each, or _NONE
    lots: np.ndarray  # [slots, stocks]
    paid: np.ndarray  # [slots, sides]
    stuck: np.ndarray  # [sides, stocks]: the units that could not be sold
    stuck_parts: np.ndarray  # [stocks, portfolios]: those units again, by the portfolio that they came from
    stuck_owners: np.ndarray  # [stocks, 2]: the range of portfolios that may have such a part
    units: np.ndarray  # of all positions together
    last_sold: np.ndarray  # one number: the portfolio whose sale was ordered last
    # Room for one close's trades.
    amounts: np.ndarray  # [5, sides, stocks]
    sums: np.ndarray  # [7, sides]
    orders: np.ndarray
    obstacles: np.ndarray
    filled: np.ndarray  # the share of each order

    @classmethod
    def empty(cls, plan: Plan, stocks: int) -> "Book":
        portfolios = len(plan.shares)
        bought_by_its_sale = np.searchsorted(plan.purchase_days, plan.sale_days, "right") - np.arange(portfolios)
        slots = int(bought_by_its_sale.max()) + 1
        return cls(
            portfolios=np.full(slots, _NONE, np.int64),
            lots=np.zeros((slots, stocks)),
            paid=np.zeros((slots, 2)),
            stuck=np.zeros((2, stocks)),
            stuck_parts=np.zeros((stocks, portfolios)),
            stuck_owners=np.zeros((stocks, 2), np.int64),
            units=np.zeros(stocks),
            last_sold=np.zeros(1, np.int64),
            amounts=np.zeros((5, 2, stocks)),
            sums=np.zeros((7, 2)),
            orders=np.zeros(stocks),
            obstacles=np.zeros(stocks, np.int64),
            filled=np.zeros(stocks),
        )

    def weights(self, quotes: Quotes, day: int) -> np.ndarray:
        """Return the positions' values at this close. A feature file's turn into cash only when they are sold."""
        return self.units * quotes.level[day] * (quotes.is_listed[day] | bool(len(quotes.payoff)))


def trade_days(quotes: Quotes, plan: Plan, book: Book, ledger: Ledger, first_day: int, stop_day: int) -> None:
    """Trade at the close of each of these days, and write the ledger. On the market's last day, value what is open."""
    if first_day < stop_day:
        _compiled()(quotes, plan, book, ledger, first_day, stop_day)


@cache
def _compiled() -> Function:
    floats, matrix = np.zeros(1), np.zeros((1, 1))
    days, obstacles = np.zeros(1, np.int64), np.zeros((1, 1), np.int8)
    plan = Plan(days, days, floats, matrix, 0, False, False, 0.0, 0.0)
    quotes = Quotes(matrix, matrix, obstacles, obstacles, matrix > 0, matrix, matrix)
    examples = (quotes, plan, Book.empty(plan, 1), Ledger.empty(1, 1, 1, True), 0, 0)
    # Without Numba's runtime nothing can be allocated, and no reference is counted, which is several times as fast.
    return compile_once("the simulator", {_simulate: numba.void(*map(numba.typeof, examples))}, _nrt=False)[0]


def _simulate(quotes: Quotes, plan: Plan, book: Book, ledger: Ledger, first_day: int, stop_day: int) -> None:
    portfolio = 0
    for day in range(first_day, stop_day):
        while portfolio < len(plan.shares) - 1 and plan.purchase_days[portfolio] < day:
            portfolio += 1
        new = portfolio if plan.purchase_days[portfolio] == day else _NONE
        _mark(quotes, book, ledger, day)
        if plan.sells_between_rows and new != _NONE:
            _trade(quotes, plan, book, ledger, day, _NONE)
        _trade(quotes, plan, book, ledger, day, new)
        if plan.borrow_rate:
            latest = portfolio - 1 if plan.purchase_days[portfolio] > day else portfolio
            ledger.charges[max(latest, 0), 1] += plan.borrow_rate * _borrowed(quotes, book, day)
        if len(ledger.weights):
            _record(quotes, plan, book, ledger, day)
    if stop_day == len(quotes.level):
        for slot in range(len(book.portfolios)):
            if book.portfolios[slot] != _NONE:
                _settle(quotes, plan, book, ledger, stop_day - 1, slot)


@register_jitable
def _mark(quotes: Quotes, book: Book, ledger: Ledger, day: int) -> None:
    """Book what the positions have gained since the last close."""
    gain = 0.0
    for stock in range(len(book.units) if day else 0):
        change = quotes.level[day, stock] - quotes.level[day - 1, stock]
        gain += book.units[stock] * change
        for owner in range(book.stuck_owners[stock, 0], book.stuck_owners[stock, 1]):
            part = book.stuck_parts[stock, owner]
            ledger.earned[owner, int(part < 0)] += part * change
    ledger.gains[day] = gain


@register_jitable
def _borrowed(quotes: Quotes, book: Book, day: int) -> float:
    """Return the value of the short positions that are held from this close to the next."""
    value = 0.0
    for stock in range(len(book.units)):
        if quotes.is_listed[day, stock] or len(quotes.payoff):
            value += max(-book.units[stock], 0.0) * quotes.level[day, stock]
    return value


@register_jitable
def _trade(quotes: Quotes, plan: Plan, book: Book, ledger: Ledger, day: int, new: int) -> None:
    """Order the change from the due lots and the stuck positions to the portfolio `new`, which may be _NONE."""
    stocks = len(book.units)
    price = quotes.level[day]
    held, at_cost = book.amounts[_HELD], book.amounts[_AT_COST]
    kept, bought, unsold = book.amounts[2], book.amounts[3], book.amounts[4]
    in_use, purchases, unaffordable, paid, traded = book.sums[0], book.sums[1], book.sums[2], book.sums[3], book.sums[4]
    all_unsold, charges = book.sums[5], book.sums[6]
    orders, obstacles = book.orders, book.obstacles
    book.sums.fill(0)

    # Gather what is to be sold. The other lots keep their money.
    for side in range(2):
        for stock in range(stocks):
            held[side, stock] = at_cost[side, stock] = book.stuck[side, stock] * price[stock]
    for slot in range(len(book.portfolios)):
        if _is_due(plan, book, slot, day):
            _settle(quotes, plan, book, ledger, day, slot)
        elif book.portfolios[slot] != _NONE:
            in_use[0] += book.paid[slot, 0]
            in_use[1] += book.paid[slot, 1]

    # Order each stock's difference.
    for stock in range(stocks):
        target = 0.0 if new == _NONE else plan.shares[new] * plan.targets[new, stock]
        if plan.is_in_shares and target:
            target *= price[stock] / quotes.level[day - plan.lag, stock] if quotes.is_listed[day, stock] else 0.0
        if not quotes.is_listed[day, stock]:  # it has turned into cash
            held[0, stock] = held[1, stock] = 0
        orders[stock] = order = target - held[0, stock] + held[1, stock]
        obstacle = quotes.to_buy[day, stock] if order > 0 else quotes.to_sell[day, stock]
        obstacles[stock] = obstacle if abs(order) > _DUST else _FILLED
        filled = 1.0 if obstacles[stock] == _FILLED else 0.0
        if filled and len(quotes.most_filled) and abs(order) > _DUST:
            filled = min(1.0, quotes.most_filled[day, stock] / (abs(order) * plan.capital))
        book.filled[stock] = filled
        for side in range(2):
            wanted = max(-target if side else target, 0.0)
            kept[side, stock] = min(wanted, held[side, stock])
            bought[side, stock] = (wanted - kept[side, stock]) * filled
            unsold[side, stock] = (held[side, stock] - kept[side, stock]) * (1 - filled)
            purchases[side] += bought[side, stock]
            in_use[side] += kept[side, stock] + unsold[side, stock]
            all_unsold[side] += unsold[side, stock]

    # What could not be sold ties up money, so purchases shrink to what is left.
    for side in range(2):
        lacking = in_use[side] + purchases[side] - 1
        if plan.is_in_shares:  # the rest is what the positions have gained since the signal
            lacking = min(lacking, all_unsold[side])
        if lacking > _DUST:
            unaffordable[side] = min(1.0, lacking / max(purchases[side], _DUST))

    # Fill.
    new_slot = new % len(book.portfolios)
    for stock in range(stocks):
        units = 0.0
        cut = 0.0
        for side in range(2):
            cut += bought[side, stock] * unaffordable[side]
            position = kept[side, stock] + bought[side, stock] * (1 - unaffordable[side])
            units += (-position if side else position) / price[stock]
            paid[side] += position
            if obstacles[stock] == _FILLED or not quotes.is_listed[day, stock]:  # turning into cash counts as a sale
                traded[side] += abs(position + unsold[side, stock] - at_cost[side, stock])
        was_stuck = (book.stuck[0, stock] - book.stuck[1, stock]) * price[stock]
        _count(ledger, orders[stock], was_stuck, obstacles[stock], cut, book.filled[stock])
        if len(quotes.impact):
            amount = max(abs(orders[stock]) * book.filled[stock] - cut, 0.0)
            is_short = units < 0 or (units == 0 and orders[stock] > 0)
            charges[int(is_short)] += quotes.impact[day, stock] * amount * np.sqrt(amount * plan.capital)
        if unsold[0, stock] or unsold[1, stock] or book.stuck_owners[stock, 1]:
            _keep_stuck(plan, book, day, stock, unsold[0, stock] / price[stock], unsold[1, stock] / price[stock])
        if new != _NONE:
            book.lots[new_slot, stock] = units
            book.units[stock] += units

    for slot in range(len(book.portfolios)):
        if _is_due(plan, book, slot, day):
            book.portfolios[slot] = _NONE
    if new != _NONE:
        book.portfolios[new_slot] = new
    for side in range(2):
        ledger.traded_by_day[day] += traded[side]
        if new != _NONE:
            book.paid[new_slot, side] = paid[side]
        # What is open at the last purchase is sold for free, as the first portfolios had nothing to sell.
        if day <= plan.purchase_days[-1] or plan.sells_between_rows:
            payer = book.last_sold[0] if new == _NONE else new
            ledger.traded[payer, side] += traded[side]
            ledger.charges[payer, side] += charges[side]


@register_jitable
def _is_due(plan: Plan, book: Book, slot: int, day: int) -> bool:
    return book.portfolios[slot] != _NONE and plan.sale_days[book.portfolios[slot]] <= day


@register_jitable
def _settle(quotes: Quotes, plan: Plan, book: Book, ledger: Ledger, day: int, slot: int) -> None:
    """Credit a lot's portfolio with its gain, and add its value to what is held for sale."""
    held, at_cost = book.amounts[_HELD], book.amounts[_AT_COST]
    portfolio = book.portfolios[slot]
    lot = book.lots[slot]
    value = quotes.payoff[plan.purchase_days[portfolio]] if len(quotes.payoff) else quotes.level[day]
    long = 0.0
    short = 0.0
    for stock in range(len(lot)):
        long += max(lot[stock], 0.0) * value[stock]
        short += max(-lot[stock], 0.0) * value[stock]
    ledger.earned[portfolio, 0] += long - book.paid[slot, 0]
    ledger.earned[portfolio, 1] -= short - book.paid[slot, 1]
    book.last_sold[0] = max(book.last_sold[0], portfolio)

    # Costs count a sale as a share of its side, whatever that has grown to, as they count a purchase.
    to_cost = (book.paid[slot, 0] / (long + _DUST), book.paid[slot, 1] / (short + _DUST))
    if plan.is_in_shares:  # what is kept must cost nothing
        to_cost = (1.0, 1.0)
    for stock in range(len(lot)):
        side = int(lot[stock] < 0)
        held[side, stock] += abs(lot[stock]) * value[stock]
        at_cost[side, stock] += abs(lot[stock]) * value[stock] * to_cost[side]
        book.units[stock] -= lot[stock]


@register_jitable
def _keep_stuck(plan: Plan, book: Book, day: int, stock: int, long: float, short: float) -> None:
    """Keep the units of a stock that could not be sold. Portfolios that share it keep the same fraction of theirs."""
    parts = book.stuck_parts[stock]
    first = book.stuck_owners[stock, 0] if book.stuck_owners[stock, 1] else len(parts)
    stop = book.stuck_owners[stock, 1]
    for slot in range(len(book.portfolios)):
        if _is_due(plan, book, slot, day) and book.lots[slot, stock]:
            owner = book.portfolios[slot]
            parts[owner] = book.lots[slot, stock]
            first = min(first, owner)
            stop = max(stop, owner + 1)
    all_long = 0.0
    all_short = 0.0
    for owner in range(first, stop):
        all_long += max(parts[owner], 0.0)
        all_short += max(-parts[owner], 0.0)
    for owner in range(first, stop):
        if parts[owner]:
            parts[owner] *= long / all_long if parts[owner] > 0 else short / all_short

    book.units[stock] += long - short - book.stuck[0, stock] + book.stuck[1, stock]
    book.stuck[0, stock] = long
    book.stuck[1, stock] = short
    book.stuck_owners[stock, 0] = first
    book.stuck_owners[stock, 1] = stop if long or short else 0


@register_jitable
def _count(ledger: Ledger, order: float, was_stuck: float, obstacle: int, cut: float, filled: float) -> None:
    """Count an order by what stopped it. One that is `cut` for lack of money, or `filled` in part, counts as filled."""
    retried = max(-was_stuck if order > 0 else was_stuck, 0.0)  # it was counted when it first failed
    amount = abs(order) - retried
    if amount <= _DUST:
        return
    if obstacle == _FILLED and filled < 1:
        too_much = min(amount, abs(order) * (1 - filled))
        ledger.amounts[_TOO_LARGE] += too_much
        amount -= too_much
        if amount <= _DUST:
            ledger.orders[_TOO_LARGE] += 1
            return
    if cut > amount - _DUST:
        obstacle = _NO_MONEY
        cut = 0.0
    ledger.orders[obstacle] += 1
    ledger.amounts[obstacle] += amount - cut
    ledger.amounts[_NO_MONEY] += cut


@register_jitable
def _record(quotes: Quotes, plan: Plan, book: Book, ledger: Ledger, day: int) -> None:
    """Note the weights at this close, and those of them that outlast the orders of its signals."""
    planned = ledger.planned[day]
    for slot in range(len(book.portfolios)):
        if book.portfolios[slot] != _NONE and not _is_due(plan, book, slot, day + plan.lag):
            for stock in range(len(planned)):
                planned[stock] += book.lots[slot, stock]
    for stock in range(len(planned)):
        if plan.lag == 0:  # with a lag, the sale of what is stuck is planned for a later close
            planned[stock] += book.stuck[0, stock] - book.stuck[1, stock]
        price = quotes.level[day, stock] if quotes.is_listed[day, stock] or len(quotes.payoff) else 0.0
        planned[stock] *= price
        ledger.weights[day, stock] = book.units[stock] * price
