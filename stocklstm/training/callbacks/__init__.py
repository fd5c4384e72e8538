"""What `fit` adds to Lightning's Trainer: the record, saving, exact resume, logging and progress."""
