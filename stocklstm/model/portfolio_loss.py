"""The Sharpe ratio after costs of a strategy that holds stocks in proportion to their scores, with its gradient.

It is the report's `score` portfolio, on one block of dates. Tensors are [dates, stocks] unless they say otherwise.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from stocklstm.data.batches.batch import Block

BASIS_POINTS = 1e4
_TINY = 1e-12  # keeps a date without stocks, or without differences in score, from dividing by zero


def net_sharpe(scores: torch.Tensor, block: Block, cost_bps: float) -> torch.Tensor:
    """Return the annual Sharpe ratio after costs of `scores`, which are [scored days, sequences]."""
    is_present = torch.ones_like(scores)
    grid = _on_grid(torch.cat([scores[..., None], is_present[..., None], block.fills, block.gains], dim=2), block)
    long, short = _sides(grid[..., 0], grid[..., 1].detach())
    is_bought, is_sold = grid[..., 2:4].detach().unbind(dim=2)
    gains = grid[..., 4:].detach()

    filled = long * is_bought - short * is_sold
    by_period = (filled[..., None] * gains).sum(dim=1)  # [dates, periods], of each date's portfolio
    gain = gains.sum(dim=2)
    traded = _traded(long, 1 + gain * is_bought, block.span) + _traded(short, 1 + gain * is_sold, block.span)
    net_return = by_period.sum(dim=1).mean() - cost_bps / BASIS_POINTS * traded
    return net_return / _volatility(by_period) * block.holdings_per_year**0.5


def _on_grid(values: torch.Tensor, block: Block) -> torch.Tensor:
    """Scatter all ranks' [scored days, sequences, n] into [dates, stocks, n], with zeros where there are none."""
    empty = values.new_zeros(block.dates * block.stocks + 1, values.shape[2])
    own = empty.index_add(0, block.cells.reshape(-1), values.flatten(0, 1))[:-1].view(block.dates, block.stocks, -1)
    if block.ranks == 1:
        return own
    total = own.detach().clone()
    torch.distributed.all_reduce(total)
    # Each rank differentiates through its own scores alone. DDP averages the gradients, where they should be summed.
    return total + block.ranks * (own - own.detach())


def _sides(scores: torch.Tensor, is_present: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the long and the short weights, which each add up to 1, by each score's distance from its date's mean."""
    mean = scores.sum(dim=1, keepdim=True) / is_present.sum(dim=1, keepdim=True).clamp(min=1)
    centred = (scores - mean) * is_present
    weights = 2 * centred / (centred.abs().sum(dim=1, keepdim=True) + _TINY)
    return weights.relu(), (-weights).relu()


def _traded(side: torch.Tensor, growth: torch.Tensor, span: float) -> torch.Tensor:
    """Return what is bought plus sold on an average date. A portfolio replaces the oldest one, which has drifted."""
    if span < 1:  # each is sold whole before the next is bought
        return side.new_full((), 2.0)
    held_for = math.ceil(span)
    grown = side[:-held_for] * growth[:-held_for]
    drifted = grown / (grown.sum(dim=1, keepdim=True) + _TINY)
    return (side[held_for:] - drifted).abs().sum(dim=1).mean()


def _volatility(by_period: torch.Tensor) -> torch.Tensor:
    """Return the volatility over one holding, from the dates on which all of the strategy's portfolios are open."""
    dates, periods = by_period.shape
    steady_dates = dates - periods + 1
    # On each such date, the newest portfolio is in its first period and the oldest in its last.
    parts = [by_period[periods - 1 - age :][:steady_dates, age] for age in range(periods)]
    returns = torch.stack(parts).sum(dim=0)
    return (returns.var() / periods + _TINY).sqrt()
