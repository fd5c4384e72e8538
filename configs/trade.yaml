# The best recipe found for earning after costs. It needs returns. docs/learning.md explains it.
format_version: 1
monitor: sharpe
data:
  target: rank
  look_back: 21
  labels_per_sequence: 42
  scoring: shared
  batch_size: 12096
  sequence_multiple: 32
  min_steps_per_epoch: 40
model:
  loss: sharpe
  cost_bps: 10
  ensemble: 2
  hidden_size: 48
  num_layers: 2
  learning_rate: 0.008
  schedule: linear
trainer:
  gradient_clip_val: 1
  max_epochs: 3
