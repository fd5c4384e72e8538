"""The table to samples: splits, scaling, the panel of scaled features, and the plan of an epoch."""
