"""The one simulator: from a policy's target weights to orders, fills, holdings and returns.

Portfolios overlap, as in Jegadeesh and Titman (1993). Each date's is bought with its share of the money, and is sold as
a later one is bought, so only their difference is ordered. An order that cannot fill does not. A failed purchase is
given up, and a failed sale is tried again each day, while the position bears all that happens to it. The optimiser's
portfolios do not overlap: each has all the money until the next.

Amounts are shares of all the money. This module asks the policy, and `book.py` trades each day.
"""

import numpy as np

from stocklstm.trading.book import Book, Ledger, Plan, Quotes, trade_days
from stocklstm.trading.market import Market
from stocklstm.trading.policies import Policy
from stocklstm.trading.schedule import Schedule


def simulate(market: Market, schedule: Schedule, policy: Policy, in_detail: bool = False) -> Ledger:
    """Trade the policy's portfolios on the schedule's dates."""
    portfolios = len(schedule.days)
    stocks = len(market.stocks)
    holding = schedule.holding
    lag = holding.lag
    signal_days = (schedule.days - market.first_day).astype(np.int64)
    sale_days = (schedule.sold - market.first_day + lag).astype(np.int64)
    plan = Plan(
        purchase_days=signal_days + lag,
        sale_days=sale_days,
        shares=schedule.shares,
        targets=np.empty((0, stocks)),
        lag=lag,
        sells_between_rows=holding.span < 1,
        is_in_shares=holding.is_rebalanced,
        capital=float(holding.fund.capital or 0),
        borrow_rate=holding.borrow_rate * min(1, holding.span),
    )
    quotes = Quotes.of(market, holding.prices.liquidity if plan.capital else None)
    book = Book.empty(plan, stocks)
    ledger = Ledger.empty(portfolios, market.days, stocks, in_detail)

    day = int(signal_days[0])
    decided = 0
    while decided < portfolios:
        # With no lag, a signal is traded at its own close, so its policy sees the holdings before that close's trades.
        signal_day = int(signal_days[decided])
        known_until = signal_day + (lag > 0)
        trade_days(quotes, plan, book, ledger, day, known_until)
        day = known_until
        held = book.weights(quotes, signal_day)
        if plan.is_in_shares and decided and plan.purchase_days[decided - 1] >= known_until:
            # Orders are still on their way, and count as filled.
            growth = market.level[signal_day] / market.level[signal_days[decided - 1]]
            held = plan.targets[decided - 1] * growth * market.is_listed[signal_day]
        rows = policy(decided, held)[: portfolios - decided]
        if decided == 0:
            plan = plan._replace(targets=rows if len(rows) == portfolios else np.resize(rows, (portfolios, stocks)))
        else:
            plan.targets[decided : decided + len(rows)] = rows
        decided += len(rows)
    trade_days(quotes, plan, book, ledger, day, market.days)

    for wait in range(lag if in_detail else 0):  # a portfolio is planned from its signal until it is bought
        is_coming = (sale_days > signal_days + wait + lag) & (signal_days + wait < market.days)
        ledger.planned[signal_days[is_coming] + wait] += plan.targets[is_coming] * plan.shares[is_coming, None]
    return ledger
