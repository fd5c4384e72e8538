"""Time a training loop that we did not write, without Lightning. `watcher` joins the parts."""
