"""Time a training loop that we did not write, without Lightning.

`inside` runs in the script's process, and makes a record of plain numbers. `watch_summary` turns that into a verdict,
with the help of `projection`, `hot_spots` and `script_advice`. `watcher` does both in this process. `other_process`
gets the record from another, which may be the user's own Python, and `try_changes` does so with one change at a time.
"""
