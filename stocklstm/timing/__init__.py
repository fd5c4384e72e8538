"""Measure where the time of training goes.

`phase_timer` is the core, and needs only torch. A `timeline` cuts time into stretches, the `ledger` sums them, and
`verdict` and `display` say what the sums mean. The core must be told when phases begin and end: `step_timer` does so
for Lightning, and the package `watching` for any other training loop.
"""
