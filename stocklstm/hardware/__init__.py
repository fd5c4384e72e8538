"""GPUs, cores, memory, precision and clusters: what the machine has, and what to use of it."""
