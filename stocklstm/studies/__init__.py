"""Many runs in one folder: walk-forward and sweeps."""
