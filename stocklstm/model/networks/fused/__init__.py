"""A fused LSTM for the CPU, compiled by Numba. `choice` says when it is used, and can be imported without Numba.

Read `lstm` (the autograd function), then `kernel` (the LSTM itself), then `matrices` and `simd` (its building blocks).
"""
