"""The fused kernel as a torch function of an nn.LSTM's own weights."""

from functools import lru_cache, reduce
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.autograd.function import once_differentiable

from .compiling import compiled
from .kernel import backward_scratch
from .layout import Problem, gate_rows, padded_depth, round_up, rows_below
from .target import HAS_BF16_DOT, TILE, VECTORS, WIDTH
from .threads import in_parallel

__all__ = ["HAS_BF16_DOT", "fused_lstm"]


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
        kernel, shares = compiled(), share_out(problem.batch, torch.get_num_threads())
        joined, biases = _joined(problem, weights)
        lane_size = rows_below(problem, problem.layers)
        records = _empty(round_up(problem.batch, WIDTH) if problem.training else 0, lane_size)
        out = _empty(problem.scored, problem.batch, problem.hidden)
        inputs, kept, outputs = (_flat(x), _operand(joined, problem), _flat(biases)), _flat(records), _flat(out)
        tiles, taken = np.concatenate(shares), np.zeros(1, np.int64)
        tiles = tiles[np.argsort(-tiles[:, 1])]  # the widest first, so that the threads finish together

        def work(part: int) -> None:
            own = kept if problem.training else _flat(_empty(TILE, lane_size))
            scratch = _flat(_empty(gate_rows(problem) + padded_depth(problem), TILE))
            kernel.forward(problem, tiles, taken, *inputs, own, scratch, outputs)

        in_parallel(work, len(shares))
        context.save_for_backward(joined, records)
        context.problem, context.shares, context.input_size = problem, shares, weights[0].shape[1]
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_out: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        problem, shares, (joined, records) = context.problem, context.shares, context.saved_tensors
        hidden, kernel, wants_d_x = problem.hidden, compiled(), context.needs_input_grad[1]
        transposed = _operand(joined[:, : 4 * hidden].transpose(1, 2).contiguous(), problem)
        inputs = _flat(d_out.contiguous()), transposed, _flat(records)
        d_x = _empty(*(problem[:3] if wants_d_x else [0]))
        d_joined, d_biases = _empty(len(shares), *joined.shape), _empty(len(shares), problem.layers, 4 * hidden, WIDTH)

        def work(part: int) -> None:
            sums = [_flat(each) for each in (_empty(backward_scratch(problem)), d_joined[part], d_biases[part])]
            for each in sums:
                each.fill(0)
            kernel.backward(problem, shares[part], *inputs, *sums, _flat(d_x))

        in_parallel(work, len(shares))
        gradients = []
        for layer, (d_both, d_bias) in enumerate(
            zip(reduce(torch.Tensor.add_, d_joined), d_biases.sum((0, 3)), strict=True)
        ):
            width, read = (hidden, hidden) if layer else (context.input_size, problem.features)
            d_input = nn.functional.pad(d_both[: 4 * hidden, hidden : hidden + read], (0, width - read))
            gradients += [d_input, d_both[: 4 * hidden, :hidden].contiguous(), d_bias, d_bias.clone()]
        return None, d_x if wants_d_x else None, *gradients


@lru_cache(maxsize=256)
def share_out(batch: int, threads: int) -> list[np.ndarray]:
    """Each thread's tiles, as (first sequence, lanes) rows. A fixed assignment makes gradients repeat exactly."""
    vectors = -(-batch // WIDTH)
    parts = max(1, min(threads, vectors))
    shares = []
    for part in range(parts):
        start, stop = vectors * part // parts, vectors * (part + 1) // parts
        tiles = max(1, -(-(stop - start) // VECTORS))
        edges = WIDTH * (start + (stop - start) * np.arange(tiles + 1, dtype=np.int64) // tiles)
        shares.append(np.stack([edges[:-1], np.diff(edges)], axis=1)[: stop - start])
    return shares


def _joined(problem: Problem, weights: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, torch.Tensor]:
    """Each layer's two matrices side by side, that for h first, and the sum of its two biases."""
    hidden = problem.hidden
    joined, biases = (
        _empty(problem.layers, gate_rows(problem), padded_depth(problem)),
        _empty(problem.layers, 4 * hidden),
    )
    matrices = joined.numpy()
    matrices.fill(0)
    for layer in range(problem.layers):
        for_x, for_h, bias_x, bias_h = (weight.detach().numpy() for weight in weights[4 * layer : 4 * layer + 4])
        read = hidden if layer else problem.features
        matrices[layer, : 4 * hidden, :hidden] = for_h
        matrices[layer, : 4 * hidden, hidden : hidden + read] = for_x[:, :read]
        biases.numpy()[layer] = bias_x + bias_h
    return joined, biases


def _operand(matrices: torch.Tensor, problem: Problem) -> np.ndarray:
    return _flat(matrices.bfloat16().view(torch.float32) if problem.bf16 else matrices)


def _empty(*shape: int) -> torch.Tensor:
    """Allocate with torch, which aligns memory to a cache line. NumPy does not."""
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def _flat(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().numpy().reshape(-1)
