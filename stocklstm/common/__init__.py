"""Plumbing that every other folder may use: errors, the terminal, safe writes, and the private names of libraries."""
