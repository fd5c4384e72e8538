"""A plan to tensors, on the host or on the GPU."""
