"""The code that runs in the watched script's process. It needs only Python 3.9, its standard library, and torch 1.13.

`hooks` patch torch and tell `loop` what the script does, which drives the timer. Meanwhile `sampler` looks at the
stack, and `lines` sums what it sees. `recording` joins these parts, and `script` runs a program under it.

A script may set OMP_NUM_THREADS before it imports torch or NumPy, so the parts that need them are loaded only once the
script has imported torch.
"""
