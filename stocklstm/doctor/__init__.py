"""Experiments on this machine, and comparisons between machines and runs."""
