"""Turn the table into samples: splits, scaling, the panel of scaled features, and the plan of an epoch."""
