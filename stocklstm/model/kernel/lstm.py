"""The fused kernel as a torch function of the weights of some nn.LSTMs and their heads."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.autograd.function import once_differentiable

from stocklstm.model.kernel.backward import backward_scratch
from stocklstm.model.kernel.compiling import compiled
from stocklstm.model.kernel.forward import forward_scratch
from stocklstm.model.kernel.layout import Problem, round_up, rows_below
from stocklstm.model.kernel.packing import Member, places_for, problem_of
from stocklstm.model.kernel.processor import HAS_FAST_BF16, TILE, WIDTH
from stocklstm.model.kernel.threads import in_parallel, share_out, tiles_widest_first

__all__ = ["HAS_FAST_BF16", "fused_lstms"]
_LINE_BYTES = 64
_ZERO = torch.zeros(1, dtype=torch.float32, device="cpu")
# Each takes all weights in one call, where Python would make two for each.
_flatten = torch.ops.aten.flatten_dense_tensors.default
_unflatten = torch.ops.aten.unflatten_dense_tensors.default


def fused_lstms(
    lstms: Sequence[nn.LSTM],
    x: torch.Tensor,
    scored: int,
    bf16: bool = False,
    heads: Sequence[nn.Linear] = (),
    columns: Sequence[Sequence[int]] | None = None,
) -> torch.Tensor:
    """Compute `head(lstm(x[..., its columns])[0][-scored:])` for each LSTM, and stack them, in float32.

    The LSTMs may differ only in their inputs, and those that get no column count as zeros. Without `heads`, the
    outputs are their own. With `bf16`, the operands of their matrix products are rounded to it, and the gates are good
    to 1e-4. Sums, cells and heads stay in float32.
    """
    days, batch, features = x.shape
    weights: list[torch.Tensor] = []
    for number, lstm in enumerate(lstms):
        weights += itertools.chain(*lstm.all_weights)
        weights += (heads[number].weight, heads[number].bias) if heads else ()
    columns = columns or [range(features)] * len(lstms)
    members = tuple(Member(lstm.input_size, tuple(own)) for lstm, own in zip(lstms, columns, strict=True))

    first = lstms[0]
    problem = Problem(
        days=days,
        batch=batch,
        features=features,
        hidden=first.hidden_size,
        layers=first.num_layers,
        scored=scored,
        x_row=features,
        head=heads[0].out_features if heads else 0,
        training=torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (*weights, x)),
        bf16=bf16,
        dropout=float(first.dropout) if first.training else 0.0,
        seed=0,
    )
    return _FusedLSTMs.apply(problem, members, x.float().contiguous(), *weights)


class _FusedLSTMs(torch.autograd.Function):
    """All is made ready before the threads start, since they run their Python one at a time."""

    @staticmethod
    def forward(
        context: Any, problem: Problem, members: tuple[Member, ...], x: torch.Tensor, *weights: torch.Tensor
    ) -> torch.Tensor:
        forward, _, gather, _ = compiled()
        threads = torch.get_num_threads()
        problems = [
            problem_of(problem, each, int(torch.randint(2**32, ())) if problem.dropout else 0) for each in members
        ]
        places = places_for(problem, members)
        all_weights = _flatten([_ZERO, *weights])
        flat = all_weights.numpy()
        vectors = np.add(*flat.take(places.vectors))
        if problem.bf16:
            flat = all_weights.bfloat16().view(torch.int16).numpy()
        packed, transposed = _empty(2, places.ends[-1] * flat.itemsize // 4).numpy().view(flat.dtype)
        gather(flat, places.matrices, packed)
        matrices = _by_member(packed, places.ends)

        floats_per_lane = [rows_below(each, each.layers) for each in problems]
        if problem.training:
            records = [_empty_on_large_pages(round_up(problem.batch, WIDTH) * floats) for floats in floats_per_lane]
        else:  # without a backward pass to come, each thread reuses the records of one tile
            records = [_empty_on_large_pages(TILE * max(floats_per_lane)) for _ in range(threads)]
        records_of = list(map(_flat, records))
        scratch = _empty(threads, max(map(forward_scratch, problems))).numpy()
        out = _empty(len(members), problem.scored, problem.batch, problem.head or problem.hidden)
        out_of = out.flatten(1).numpy()
        flat_x = _flat(x)

        shares = share_out(problem.batch, threads, len(members))
        tiles = tiles_widest_first(problem.batch, threads, len(members))  # no sum crosses a tile here
        taken = np.zeros((len(members), 1), np.int64)
        takers = min(threads, len(members) * len(tiles))

        def work(part: int, thread: int) -> None:
            if part >= takers:  # threads that are done pack the weights for the backward pass
                size = -(-len(transposed) // threads)
                own_part = slice((part - takers) * size, (part - takers + 1) * size)
                return gather(flat, places.transposed[own_part], transposed[own_part])
            for member, own in enumerate(problems):
                buffers = (records_of[member if problem.training else thread], scratch[thread], out_of[member])
                forward(own, tiles, taken[member], flat_x, matrices[member], vectors[member], *buffers)

        in_parallel(work, takers + threads * problem.training, threads)
        context.save_for_backward(*records)
        context.plan = (problems, places, shares, transposed, vectors, weights, len(flat) - 1)
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_out: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        _, backward, _, sum_shares = compiled()
        threads = torch.get_num_threads()
        problems, places, shares, transposed, vectors, weights, weight_count = context.plan
        transposed = _by_member(transposed, places.ends)
        records_of = list(map(_flat, context.saved_tensors))
        d_out_of = d_out.contiguous().flatten(1).numpy()
        scratch = _empty(threads, max(map(backward_scratch, problems))).numpy()

        wants_d_x = context.needs_input_grad[2]
        x_shape = (problems[0].days, problems[0].batch, problems[0].x_row) if wants_d_x else (0,)
        d_x = _empty(len(problems), *x_shape).zero_()
        d_x_of = d_x.flatten(1).numpy()
        # A share's row has room for all that `places.gradients` reads.
        end = places.ends[-1]
        d_matrices = _empty(len(shares), round_up(end + vectors.size + 1, WIDTH)).numpy()
        d_matrices_of = [_by_member(each, places.ends) for each in d_matrices]
        d_vectors = _empty(len(shares), len(problems), vectors.shape[1] * WIDTH).numpy()

        # The last member's records are the likeliest to be in the cache still.
        parts = list(itertools.product(reversed(range(len(problems))), range(len(shares))))

        def work(part: int, thread: int) -> None:
            member, share = parts[part]
            inputs = (d_out_of[member], transposed[member], vectors[member], records_of[member])
            sums = (d_matrices_of[share][member], d_vectors[share, member], d_x_of[member])
            backward(problems[member], shares[share], *inputs, scratch[thread], *sums)

        in_parallel(work, len(parts), threads)
        totals = np.zeros(weight_count, np.float32)
        sum_shares(d_matrices, end, d_vectors.reshape(len(shares), -1, WIDTH), places.gradients, totals)
        return None, None, d_x.sum(0) if wants_d_x else None, *_unflatten(torch.from_numpy(totals), weights)


def _by_member(matrices: np.ndarray, ends: list[int]) -> list[np.ndarray]:
    """Cut all members' matrices into each one's, as floats. In bf16, a float holds two weights."""
    return [matrices[start:end].view(np.float32) for start, end in itertools.pairwise([0, *ends])]


def _empty_on_large_pages(size: int) -> torch.Tensor:
    """Allocate with NumPy, which asks for large pages. The records span so many small ones that lookups are slow."""
    floats = np.empty(size + _LINE_BYTES, np.float32)
    to_next_line = -floats.ctypes.data % _LINE_BYTES // floats.itemsize
    return torch.from_numpy(floats[to_next_line : to_next_line + size])


def _empty(*shape: int) -> torch.Tensor:
    """Allocate with torch, which aligns memory to a cache line. NumPy does not."""
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def _flat(tensor: torch.Tensor) -> np.ndarray:
    return tensor.numpy(force=True).reshape(-1)
