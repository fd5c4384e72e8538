# For a laptop: small batches, so that few epochs are enough.
format_version: 1
monitor: rank_ic
patience: 2
data:
  look_back: 21
  labels_per_sequence: 42
  scoring: shared
  batch_size: 4096
  sequence_multiple: 32
  min_steps_per_epoch: 100
model:
  hidden_size: 72
  num_layers: 3
  learning_rate: 0.006
  schedule: linear
trainer:
  accelerator: cpu
  max_epochs: 2
