"""Where the time of training goes. `phase_timer` is the core; `step_timer` and `probes` tie it to Lightning."""
