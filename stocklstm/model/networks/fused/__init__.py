"""A fused LSTM for the CPU, compiled by Numba. `choice` says when it is used, and can be imported without Numba.

Read `lstm` (the autograd function) and `layout` (its buffers), then `forward` and `backward` (the LSTM itself), then
their building blocks: `activations`, `products`, `amx`, `matrices` and `simd`.
"""
