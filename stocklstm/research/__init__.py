"""From a checkpoint to a result: predictions, statistics, baselines, the report, walk-forward and sweeps."""
