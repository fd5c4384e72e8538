"""A fused LSTM for the CPU, compiled by Numba. `choice` says when it is used, and is the only part without Numba.

Read `lstm` (the door from torch), then `kernel` (the LSTM), `matrices` and `simd` (what it is written in).
"""
