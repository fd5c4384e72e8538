"""Where the time of training goes.

`phase_timer` is the core, and needs only torch: a `timeline` cuts time into stretches, the `ledger` sums them, and
`verdict` and `display` say what the sums mean. Two drivers tell it when phases begin and end. `step_timer` and its
`probes` do so for Lightning, and `watching` for any other training loop.
"""
