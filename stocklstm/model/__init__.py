"""The model: a network that reads the days, a head on top of it, and the module that trains them for an objective."""
