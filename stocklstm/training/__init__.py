"""Running a model: `fit`, `validate`, `test` and `predict`, with the training step and the callbacks."""
