"""The stages that run a model: `fit`, `evaluate` (validate and test) and `predict`."""
