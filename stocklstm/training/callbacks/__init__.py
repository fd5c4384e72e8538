"""The callbacks that `fit` adds to Lightning's Trainer: they record, resume, save and show a run."""
