"""Say for each row of a table whether its stock could be bought, and whether it could be sold, at that close."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stocklstm.common.errors import UserError
from stocklstm.ingest.table import Obstacle, Table

PriceLimits = str | Sequence[float]  # as `data.price_limits` gives them

_POSSIBLE_LIMITS = [percent / 100 for percent in (*range(2, 21), 30)]
_NEAR = 0.002  # a move this close to a limit is at it, whatever the price
_FARTHEST = 0.01  # rounding to a tick may put a cheap stock's move this far from it
# A limit shows as a pile of closes. It must be so many times as high as any other nearby, with at least so many closes.
_LEAST_PILE_RATIO = 2.5
_LEAST_PILE = 7
_LEAST_PILE_AT_USUAL_LIMITS = {0.05: 3, 0.1: 3, 0.2: 3, 0.3: 3}
# Prices in eighths pile up at every simple fraction. This reach takes in 1/9 and 1/11 beside 10%, and 1/6 beside 20%.
_NEARBY_SHARE = 0.18
_LEAST_NEARBY = 0.008
_NEARLY_ALL = 0.8
_LEAST_LOCKED_SHARE = 0.7  # of the lowest limit, for a day with one price
_TICKS = (1 / 8, 1 / 16, 0.05, 0.01)
_FEW_TICKS = 6


@dataclass(frozen=True)
class Tradability:
    """Each row's `Obstacle` to a purchase and to a sale, with the daily price limits that they allow for."""

    to_buy: np.ndarray
    to_sell: np.ndarray
    price_limits: list[float]

    @classmethod
    def of(cls, table: Table, price_limits: PriceLimits) -> "Tradability":
        """Read it from the table's traits. A feature file has none, so only a blank forward return stops its orders."""
        traits = table.traits(slice(None), ["obstacle", "extreme_move", "has_one_price", "price"])
        to_buy = traits["obstacle"].astype(np.int8) if "obstacle" in traits else np.zeros(table.rows, np.int8)
        to_sell = to_buy.copy()
        if "extreme_move" not in traits and not isinstance(price_limits, str):
            raise UserError(f"{table.source}: price limits need daily prices. Set --data.price_limits=none.")
        if "extreme_move" not in traits or price_limits == "none":
            return cls(to_buy, to_sell, [])

        rows = np.flatnonzero(~np.isnan(traits["extreme_move"]) & (to_buy == Obstacle.NONE))
        moves = traits["extreme_move"][rows]
        limits = find_price_limits(traits, rows) if isinstance(price_limits, str) else sorted(price_limits)
        if limits:
            tolerance = _tolerance(traits["price"][rows]) if "price" in traits else _NEAR
            is_locked = np.any([np.abs(np.abs(moves) - limit) <= tolerance for limit in limits], axis=0)
            if "has_one_price" in traits:  # such a day may be off the limit: after a missing day, or by a coarse tick
                is_locked |= (traits["has_one_price"][rows] > 0) & (np.abs(moves) > _LEAST_LOCKED_SHARE * limits[0])
            to_buy[rows[is_locked & (moves > 0)]] = Obstacle.UPPER_LIMIT
            to_sell[rows[is_locked & (moves < 0)]] = Obstacle.LOWER_LIMIT
        return cls(to_buy, to_sell, limits)


def find_price_limits(traits: dict[str, np.ndarray], rows: np.ndarray) -> list[float]:
    """Return the daily limits that show in these rows, each of which closed at its high or its low."""
    all_moves = traits["extreme_move"]
    if "price" in traits:
        rows = rows[~_is_few_ticks(all_moves[rows], traits["price"][rows])]
    moves = all_moves[rows]
    # A few locked days are lost among all days. They stand out among those that repeat the move of the day before,
    # and among those that have one price.
    kinds_of_day = [moves, moves[np.abs(moves - all_moves[rows - 1]) < 2 * _NEAR]]
    limits = set()
    if "has_one_price" in traits:
        has_one_price = traits["has_one_price"][rows] > 0
        kinds_of_day.append(moves[has_one_price])
        prices = traits["price"][rows] if "price" in traits else np.full(len(rows), np.nan)
        limits = _limits_of_nearly_all(moves[has_one_price], prices[has_one_price])
    return sorted(limits | {limit for each in kinds_of_day for limit in _piles(each)})


def _limits_of_nearly_all(moves: np.ndarray, prices: np.ndarray) -> set[float]:
    """Return the usual limits that nearly all of these moves are at, however few they are."""
    usual = np.array(list(_LEAST_PILE_AT_USUAL_LIMITS))
    is_at = np.abs(np.abs(moves)[:, None] - usual) <= np.fmax(_NEAR, 0.006 / prices)[:, None].clip(max=_FARTHEST / 2)
    are_nearly_all = is_at.sum() >= max(2, _NEARLY_ALL * len(moves))
    return set(usual[is_at.any(axis=0)].tolist()) if are_nearly_all else set()


def _is_few_ticks(moves: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """Mark the moves of a few ticks. Those of a cheap stock pile up with no limit: from 5/8 to 6/8 is always 20%."""
    steps = np.abs(prices - prices / np.maximum(1 + moves, _NEAR))
    is_few = np.zeros(len(moves), bool)
    for tick in _TICKS:
        rows = np.flatnonzero(steps < (_FEW_TICKS + 0.5) * tick)
        is_few[rows] |= _is_whole(prices[rows] / tick) & _is_whole(steps[rows] / tick)
    return is_few


def _is_whole(numbers: np.ndarray) -> np.ndarray:
    return np.abs(numbers - numbers.round()) < 0.01


def _piles(moves: np.ndarray) -> list[float]:
    """Return the possible limits at which the moves pile up."""
    sizes = np.sort(np.abs(moves))

    def closes_at(centres: np.ndarray) -> np.ndarray:
        return np.searchsorted(sizes, centres + _NEAR) - np.searchsorted(sizes, centres - _NEAR)

    limits = []
    for limit in _POSSIBLE_LIMITS:
        # Rounding puts the moves of cheap stocks just inside a limit, so those are no measure of the usual.
        distances = np.arange(2 * _NEAR, max(_NEARBY_SHARE * limit, _LEAST_NEARBY), _NEAR / 4)
        usual = max(closes_at(limit + distances).max(), closes_at(limit - _NEAR - distances).max())
        # The root keeps chance from making a pile among few closes.
        above_chance = _LEAST_PILE_RATIO * usual + 4 * np.sqrt(usual)
        if closes_at(np.array(limit)) >= max(above_chance, _LEAST_PILE_AT_USUAL_LIMITS.get(limit, _LEAST_PILE)):
            limits.append(limit)
    return limits


def _tolerance(prices: np.ndarray) -> np.ndarray:
    """Return how far from a limit each move may be and still be at it. Exchanges round their limits to a tick."""
    twentieths = 20 * prices[~np.isnan(prices)].astype(np.float64)
    is_in_twentieths = np.count_nonzero(_is_whole(twentieths)) > len(twentieths) / 2
    tick = 0.05 if is_in_twentieths else 0.01
    return np.clip(np.nan_to_num(tick / prices), _NEAR, _FARTHEST)
