"""A linear layer on a tile's last h, and its gradient. Here, h never has to be transposed and written out for torch.

`weights` holds the [width, hidden] matrix and then the biases. Like a gate's bias, their gradients have a sum for each
lane.
"""

from stocklstm.model.kernel.processor import WIDTH
from stocklstm.model.kernel.simd import Pointer, fma, load, load_one, routine, splat, store


@routine
def apply_head(out: Pointer, weights: Pointer, h: Pointer, width: int, hidden: int, lanes: int) -> None:
    """Write out[width, lanes]."""
    for row in range(width):
        for lane in range(0, lanes, WIDTH):
            total = splat(load_one(weights + (width * hidden + row)))
            for unit in range(hidden):
                total = fma(splat(load_one(weights + (row * hidden + unit))), load(h + (unit * lanes + lane)), total)
            store(out + (row * lanes + lane), total)


@routine
def head_gradients(
    d_h: Pointer, d_weights: Pointer, d_out: Pointer, weights: Pointer, h: Pointer, width: int, hidden: int, lanes: int
) -> None:
    """Write d_h[hidden, lanes] from d_out[width, lanes], and add to `d_weights`."""
    for row in range(width):
        for lane in range(0, lanes, WIDTH):
            d_here = load(d_out + (row * lanes + lane))
            d_bias = d_weights + (width * hidden + row) * WIDTH
            store(d_bias, load(d_bias) + d_here)
            for unit in range(hidden):
                at = unit * lanes + lane
                d_weight = d_weights + (row * hidden + unit) * WIDTH
                store(d_weight, fma(d_here, load(h + at), load(d_weight)))
                weight = splat(load_one(weights + (row * hidden + unit)))
                store(d_h + at, fma(weight, d_here, load(d_h + at) if row else splat(0)))
