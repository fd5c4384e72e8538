"""Turn an epoch's plan into batches of tensors, on the host or on the GPU."""
