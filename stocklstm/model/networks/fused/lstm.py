"""The fused kernel as a torch function of an nn.LSTM's own weights."""

import math
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.autograd.function import once_differentiable

from .backward import backward_scratch
from .compiling import compiled
from .forward import forward_scratch
from .layout import Problem, gate_rows, padded_depth, round_up, rows_below, uses_amx
from .target import HAS_FAST_BF16, ROWS, SQUARE, TILE, VECTORS, WIDTH
from .threads import in_parallel

__all__ = ["HAS_FAST_BF16", "fused_lstm"]
_LINE_BYTES = 64


def fused_lstm(lstm: nn.LSTM, x: torch.Tensor, scored: int, bf16: bool = False) -> torch.Tensor:
    """What `lstm(x)[0][-scored:]` gives, in float32. Inputs that `x` lacks count as zeros.

    With `bf16`, the operands of the matrix products are rounded to it. Sums, gates and cells stay in float32.
    """
    weights = [weight for layer in lstm.all_weights for weight in layer]
    training = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (x, *weights))
    dropout = float(lstm.dropout) if lstm.training else 0.0
    seed = int(torch.randint(2**32, ())) if dropout else 0
    days, batch, features = x.shape
    problem = Problem(days, batch, features, lstm.hidden_size, lstm.num_layers, scored, training, bf16, dropout, seed)
    return _FusedLSTM.apply(problem, x.float().contiguous(), *weights)


class _FusedLSTM(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, problem: Problem, x: torch.Tensor, *weights: torch.Tensor) -> torch.Tensor:
        kernel = compiled()
        shares = share_out(problem.batch, torch.get_num_threads())
        joined, biases = _join_weights(problem, weights)
        floats_per_lane = rows_below(problem, problem.layers)
        # Without a backward pass to come, each thread reuses the records of one tile.
        recorded_lanes = round_up(problem.batch, WIDTH) if problem.training else len(shares) * TILE
        records = _empty_on_large_pages(recorded_lanes, floats_per_lane)
        out = _empty(problem.scored, problem.batch, problem.hidden)

        # No sum crosses a tile here, so any thread may take any tile. With the widest first, they finish together.
        tiles = np.concatenate(shares)
        tiles = tiles[np.argsort(-tiles[:, 1])]
        taken = np.zeros(1, np.int64)
        inputs = (_flat(x), _packed(joined, problem), _flat(biases))
        records_of = [_flat(records)] * len(shares) if problem.training else _by_thread(records, len(shares))
        scratch = _empty(len(shares), forward_scratch(problem)).numpy()
        flat_out = _flat(out)

        # All is made ready beforehand, since the threads run their Python one at a time.
        def work(part: int) -> None:
            kernel.forward(problem, tiles, taken, *inputs, records_of[part], scratch[part], flat_out)

        in_parallel(work, len(shares))
        context.save_for_backward(joined, records)
        context.problem = problem
        context.shares = shares
        context.input_size = weights[0].shape[1]
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_out: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        kernel = compiled()
        problem = context.problem
        shares = context.shares
        joined, records = context.saved_tensors
        gates = 4 * problem.hidden
        inputs = (_flat(d_out.contiguous()), _packed(joined.transpose(1, 2), problem), _flat(records))
        wants_d_x = context.needs_input_grad[1]
        d_x = _empty(problem.days, problem.batch, problem.features) if wants_d_x else _empty(0)
        # Each thread has sums of its own.
        d_joined = _empty(len(shares), *joined.shape)
        d_biases = _empty(len(shares), problem.layers, gates, WIDTH)

        scratch = _empty(len(shares), backward_scratch(problem)).numpy()
        d_joined_of = _by_thread(d_joined, len(shares))
        d_biases_of = _by_thread(d_biases, len(shares))
        flat_d_x = _flat(d_x)

        def work(part: int) -> None:
            kernel.backward(
                problem, shares[part], *inputs, scratch[part], d_joined_of[part], d_biases_of[part], flat_d_x
            )

        in_parallel(work, len(shares))
        d_joined_total = reduce(torch.Tensor.add_, d_joined)
        d_biases_total = d_biases.sum((0, 3))  # over threads and lanes
        gradients = _split_gradients(problem, d_joined_total, d_biases_total, context.input_size)
        return None, d_x if wants_d_x else None, *gradients


@lru_cache(maxsize=256)
def share_out(batch: int, threads: int) -> list[np.ndarray]:
    """Each thread's tiles, as (first sequence, lanes) rows. A fixed assignment makes gradients repeat exactly."""
    # Split the batch evenly among the threads in whole vectors, then each share evenly into as few tiles as hold it.
    vectors = -(-batch // WIDTH)
    parts = max(1, min(threads, vectors))
    shares = []
    for part in range(parts):
        first_vector = vectors * part // parts
        own_vectors = vectors * (part + 1) // parts - first_vector
        tiles = -(-own_vectors // VECTORS)
        edges = first_vector + own_vectors * np.arange(tiles + 1, dtype=np.int64) // max(1, tiles)
        shares.append(WIDTH * np.stack([edges[:-1], np.diff(edges)], axis=1))
    return shares


def _join_weights(problem: Problem, weights: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, torch.Tensor]:
    """Each layer's two matrices side by side, that for h first, and the sum of its two biases."""
    hidden = problem.hidden
    gates = 4 * hidden
    joined = _empty(problem.layers, gate_rows(problem), padded_depth(problem))
    biases = _empty(problem.layers, gates)
    matrices = joined.numpy()
    matrices.fill(0)
    for layer in range(problem.layers):
        own_weights = weights[4 * layer : 4 * (layer + 1)]
        for_x, for_h, bias_x, bias_h = (weight.detach().numpy() for weight in own_weights)
        inputs = hidden if layer else problem.features
        matrices[layer, :gates, :hidden] = for_h
        matrices[layer, :gates, hidden : hidden + inputs] = for_x[:, :inputs]
        biases.numpy()[layer] = bias_x + bias_h
    return joined, biases


def _split_gradients(
    problem: Problem, d_joined: torch.Tensor, d_biases: torch.Tensor, input_size: int
) -> list[torch.Tensor]:
    """The reverse of `_join_weights`: a gradient for each of nn.LSTM's weights, in its order."""
    hidden = problem.hidden
    gates = 4 * hidden
    gradients = []
    for layer, (d_matrix, d_bias) in enumerate(zip(d_joined, d_biases, strict=True)):
        inputs = hidden if layer else problem.features
        absent_inputs = 0 if layer else input_size - problem.features
        d_for_x = nn.functional.pad(d_matrix[:gates, hidden : hidden + inputs], (0, absent_inputs))
        d_for_h = d_matrix[:gates, :hidden].contiguous()
        gradients += [d_for_x, d_for_h, d_bias, d_bias.clone()]
    return gradients


def _packed(matrices: torch.Tensor, problem: Problem) -> np.ndarray:
    """Weights in the order in which a product reads them: block after block, from left to right and then downwards.

    A block is one step of ROWS rows, or a square for AMX. In bf16, each float holds two neighbours in a row.
    """
    height, width = (SQUARE, SQUARE) if uses_amx(problem) else (ROWS, 1)
    if problem.bf16:
        width *= 2
    blocks = matrices.unflatten(2, (-1, width)).unflatten(1, (-1, height)).transpose(2, 3)
    packed = torch.empty(blocks.shape, dtype=torch.bfloat16 if problem.bf16 else torch.float32, device="cpu")
    return _flat(packed.copy_(blocks).view(torch.float32))


def _empty_on_large_pages(*shape: int) -> torch.Tensor:
    """For the records, which span so many small pages that looking those up is slow. NumPy asks for large ones."""
    size = math.prod(shape)
    floats = np.empty(size + _LINE_BYTES, np.float32)
    to_next_line = -floats.ctypes.data % _LINE_BYTES // floats.itemsize
    return torch.from_numpy(floats[to_next_line : to_next_line + size])


def _empty(*shape: int) -> torch.Tensor:
    """Allocate with torch, which aligns memory to a cache line. NumPy does not."""
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def _flat(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().numpy().reshape(-1)


def _by_thread(tensor: torch.Tensor, threads: int) -> list[np.ndarray]:
    return list(_flat(tensor).reshape(threads, -1))
