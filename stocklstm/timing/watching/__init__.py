"""Time a training loop that we did not write, without Lightning.

`hooks` patch torch and tell `loop` what the script does, which drives the timer. Meanwhile `sampler` looks at the
stack, and `lines` sums what it sees. `findings` and `advice` make a verdict of both. `watcher` joins these parts, and
`script` runs a file under it.

A script may set OMP_NUM_THREADS before it imports torch or NumPy, so `watcher` loads the parts that need them,
`hooks` and `loop`, only once the script has imported torch.
"""
