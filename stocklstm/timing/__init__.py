"""Where the time of training goes. `phase_timer` is the core; `step_timer` alone knows Lightning."""
