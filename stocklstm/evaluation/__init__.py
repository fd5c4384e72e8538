"""Judge forecasts against baselines, and as portfolios. Frames and arrays go in, and nothing here loads torch."""
