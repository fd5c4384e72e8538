"""Time a training loop that we did not write, without Lightning.

`inside` runs in the script's process, and makes a record of plain numbers. `projection`, `findings` and `advice` make
a verdict of that. `watcher` does both in this process. `other_process` gets the record from another, which may be the
user's own Python, and `trials` repeats that with one change at a time.
"""
