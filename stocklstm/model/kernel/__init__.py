"""A fused LSTM for the CPU, compiled by Numba. `choice` says when it is used, and can be imported without Numba.

Read `lstm` (the autograd function), `layout` and `packing` (its buffers), then `forward`, `backward` and `head` (the
network itself), then their building blocks: `threads`, `products`, `amx`, `matrices` and `simd`.
"""
