"""Where each weight goes in the kernel's buffers, and where its gradient comes from.

The places are worked out once for a shape, by laying out the weights' numbers as if they were the weights. A step then
packs all members with one gather.
"""

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from stocklstm.model.kernel.layout import Problem, gate_rows, padded_depth, uses_amx
from stocklstm.model.kernel.processor import ROWS, SQUARE


class Member(NamedTuple):
    """What sets one LSTM of an ensemble apart."""

    input_size: int
    columns: tuple[int, ...]  # the columns of x that its first inputs read. The other inputs are zeros.


class Places(NamedTuple):
    """Indices for gathers. The first three read a zero followed by all weights, member by member in torch's order."""

    matrices: np.ndarray  # each layer's matrices for h and x side by side, packed
    transposed: np.ndarray  # the same transposed, packed
    vectors: np.ndarray  # [2, members, vector_size]: two terms, since each gate has two biases
    gradients: np.ndarray  # as runs, in the gradients of all matrices, those of all vectors, and a zero
    ends: list[int]  # where each member's matrices end, counted in weights


def shapes_of(problem: Problem, member: Member) -> list[tuple[int, ...]]:
    """Return the shapes of a member's weights: nn.LSTM's, and then its head's."""
    gates = 4 * problem.hidden
    shapes: list[tuple[int, ...]] = []
    for layer in range(problem.layers):
        inputs = problem.hidden if layer else member.input_size
        shapes += [(gates, inputs), (gates, problem.hidden), (gates,), (gates,)]
    return [*shapes, (problem.head, problem.hidden), (problem.head,)] if problem.head else shapes


def problem_of(problem: Problem, member: Member, seed: int = 0) -> Problem:
    """Return one member's problem. It reads x up to its last column, with zeros as the weights of any that it skips."""
    return problem._replace(features=max(member.columns) + 1, seed=seed)


def places_for(problem: Problem, members: tuple[Member, ...]) -> Places:
    only_its_weights = problem._replace(days=0, batch=0, scored=0, training=False, dropout=0.0)
    return _places(only_its_weights, members)


@lru_cache(maxsize=8)
def _places(problem: Problem, members: tuple[Member, ...]) -> Places:
    joined = []
    vectors = []
    count = 1  # 0 stands for the zero
    for member in members:
        numbers = []
        for shape in shapes_of(problem, member):
            numbers.append(_counting(count, math.prod(shape)).view(shape))
            count += math.prod(shape)
        joined.append(_joined(problem_of(problem, member), member, numbers))
        vectors.append(_vectors(problem, numbers))

    in_matrices = torch.cat([each.flatten() for each in joined])
    in_vectors = torch.stack(vectors, dim=1)
    gradients = in_matrices.new_full((count,), len(in_matrices) + in_vectors[0].numel())
    gradients[in_matrices] = _counting(0, len(in_matrices))
    for term in in_vectors.flatten(1):
        gradients[term] = _counting(len(in_matrices), len(term))
    return Places(
        matrices=_unsigned(torch.cat([_packed(each, problem) for each in joined])),
        transposed=_unsigned(torch.cat([_packed(each.transpose(1, 2), problem) for each in joined])),
        vectors=in_vectors.long().numpy(),
        gradients=_runs(gradients[1:].numpy()),
        ends=list(itertools.accumulate(each.numel() for each in joined)),
    )


def _unsigned(places: torch.Tensor) -> np.ndarray:
    """Numba would check a signed index for counting from the end."""
    return places.numpy().view(np.uint32)


def _runs(places: np.ndarray) -> np.ndarray:
    """Return [runs, 2]: the first place and the length of each stretch of neighbouring places."""
    starts = np.flatnonzero(np.append(True, np.diff(places) != 1))
    return np.column_stack([places[starts], np.diff(starts, append=len(places))]).astype(np.uint64)


def _counting(first: int, count: int) -> torch.Tensor:
    return torch.arange(first, first + count, dtype=torch.int32, device="cpu")


def _joined(problem: Problem, member: Member, weights: list[torch.Tensor]) -> torch.Tensor:
    """Return each layer's two matrices side by side, that for h first."""
    hidden = problem.hidden
    joined = weights[0].new_zeros(problem.layers, gate_rows(problem), padded_depth(problem))
    for layer in range(problem.layers):
        for_x, for_h = map(_unit_by_unit, weights[4 * layer : 4 * layer + 2])
        columns = range(hidden) if layer else member.columns
        joined[layer, : 4 * hidden, :hidden] = for_h
        joined[layer, : 4 * hidden, [hidden + column for column in columns]] = for_x[:, : len(columns)]
    return joined


def _vectors(problem: Problem, weights: list[torch.Tensor]) -> torch.Tensor:
    """Return the two terms of each layer's biases, and then of the head's weights and biases, whose second is zero."""
    of_lstm = list(map(_unit_by_unit, weights[: 4 * problem.layers]))
    of_head = [each.flatten() for each in weights[4 * problem.layers :]]
    first = torch.cat([*of_lstm[2::4], *of_head])
    second = torch.cat([*of_lstm[3::4], *map(torch.zeros_like, of_head)])
    return torch.stack([first, second])


def _unit_by_unit(weights: torch.Tensor) -> torch.Tensor:
    """Reorder rows that torch keeps gate by gate."""
    return weights.unflatten(0, (4, -1)).transpose(0, 1).flatten(0, 1)


def _packed(matrices: torch.Tensor, problem: Problem) -> torch.Tensor:
    """Lay out weights in the order in which a product reads them: in blocks, left to right and then downwards.

    A block is one step of ROWS rows, or a square for AMX. In bf16, each float holds two neighbours in a row.
    """
    height, width = (SQUARE, SQUARE) if uses_amx(problem) else (ROWS, 1)
    if problem.bf16:
        width *= 2
    return matrices.unflatten(2, (-1, width)).unflatten(1, (-1, height)).transpose(2, 3).flatten()
