"""`doctor`, which experiments on this machine, and `compare`, which explains the gap between machines or runs."""
