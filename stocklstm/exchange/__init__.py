"""Bring weights in from a plain PyTorch model, and send a run's model out."""
