"""Features as formulas: parse them into one graph, and compute that for all rows."""
