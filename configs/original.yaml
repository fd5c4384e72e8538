# The arithmetic of the per-sample script that this project replaces (see docs/training.md), only faster.
# Exact windows in order of stock and date, unscaled, with no validation.
format_version: 1
patience: null
keep_every_epoch: true
data:
  look_back: 21
  label_lag: 1
  labels_per_sequence: 1
  max_gap: null
  split: none
  scaling: none
  shuffle: false
  batch_size: 131072
  min_steps_per_epoch: 1
model:
  hidden_size: 72
  num_layers: 3
  dropout: 0.0
  pad_features_to: 1
  learning_rate: 0.01
  schedule: constant
trainer:
  precision: 32-true
  max_epochs: 200
