"""From predictions to a result: baselines, statistics, the report, walk-forward and sweeps."""
