"""The Sharpe ratio after costs of a strategy that holds stocks in proportion to their scores, with its gradient.

It is the report's `score` portfolio, on one block of dates. Tensors are [dates, stocks] unless they say otherwise.
"""

import math
from dataclasses import dataclass, replace

import torch

BASIS_POINTS = 1e4
_TINY = 1e-12  # keeps a date without stocks, or without differences in score, from dividing by zero


@dataclass(frozen=True)
class Block:
    """Where a micro-batch's windows lie in a grid of dates and stocks, and what their positions earn."""

    cells: torch.Tensor  # [scored days, sequences]: date * stocks + stock. Padding goes to one cell past the last.
    gains: torch.Tensor  # [scored days, sequences, periods]: what 1 that is bought gains in each period it is held
    dates: int
    stocks: int
    span: float  # the periods for which a portfolio is held
    holdings_per_year: float
    ranks: int  # the processes that each hold some of the block's sequences

    def to(self, device: torch.device, non_blocking: bool) -> "Block":
        cells = self.cells.to(device, non_blocking=non_blocking)
        return replace(self, cells=cells, gains=self.gains.to(device, non_blocking=non_blocking))


def net_sharpe(scores: torch.Tensor, block: Block, cost_bps: float) -> torch.Tensor:
    """`scores` are [scored days, sequences]. The ratio is annual."""
    is_present = torch.ones_like(scores)
    grid = _on_grid(torch.cat([scores[..., None], is_present[..., None], block.gains], dim=2), block)
    long, short = _sides(grid[..., 0], grid[..., 1].detach())
    gains = grid[..., 2:].detach()

    by_period = ((long - short)[..., None] * gains).sum(dim=1)  # [dates, periods], of each date's portfolio
    growth = 1 + gains.sum(dim=2)
    traded = _traded(long, growth, block.span) + _traded(short, growth, block.span)
    net_return = by_period.sum(dim=1).mean() - cost_bps / BASIS_POINTS * traded
    return net_return / _volatility(by_period) * block.holdings_per_year**0.5


def _on_grid(values: torch.Tensor, block: Block) -> torch.Tensor:
    """[scored days, sequences, n] as [dates, stocks, n], with those of all ranks, and zeros where there are none."""
    empty = values.new_zeros(block.dates * block.stocks + 1, values.shape[2])
    own = empty.index_add(0, block.cells.reshape(-1), values.flatten(0, 1))[:-1].view(block.dates, block.stocks, -1)
    if block.ranks == 1:
        return own
    total = own.detach().clone()
    torch.distributed.all_reduce(total)
    # Each rank differentiates through its own scores alone. DDP averages the gradients, where they should be summed.
    return total + block.ranks * (own - own.detach())


def _sides(scores: torch.Tensor, is_present: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The long and the short weights, which each add up to 1: by how far a score is from its date's mean."""
    mean = scores.sum(dim=1, keepdim=True) / is_present.sum(dim=1, keepdim=True).clamp(min=1)
    centred = (scores - mean) * is_present
    weights = 2 * centred / (centred.abs().sum(dim=1, keepdim=True) + _TINY)
    return weights.relu(), (-weights).relu()


def _traded(side: torch.Tensor, growth: torch.Tensor, span: float) -> torch.Tensor:
    """Bought plus sold on an average date. A portfolio replaces the oldest one, whose weights have drifted."""
    if span < 1:  # each is sold whole before the next is bought
        return side.new_full((), 2.0)
    held_for = math.ceil(span)
    grown = side[:-held_for] * growth[:-held_for]
    drifted = grown / (grown.sum(dim=1, keepdim=True) + _TINY)
    return (side[held_for:] - drifted).abs().sum(dim=1).mean()


def _volatility(by_period: torch.Tensor) -> torch.Tensor:
    """Over one holding, from the strategy's returns on the dates when all its portfolios are open."""
    dates, periods = by_period.shape
    steady_dates = dates - periods + 1
    # On each such date, the newest portfolio is in its first period and the oldest in its last.
    parts = [by_period[periods - 1 - age :][:steady_dates, age] for age in range(periods)]
    returns = torch.stack(parts).sum(dim=0)
    return (returns.var() / periods + _TINY).sqrt()
