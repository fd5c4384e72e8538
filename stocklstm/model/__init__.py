"""The model: a network that reads the days, a task that gives the loss, and the module that joins them."""
