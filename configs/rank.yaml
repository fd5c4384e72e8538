# The best recipe found for ranking stocks. docs/learning.md explains it.
format_version: 1
monitor: rank_ic
data:
  target: rank
  feature_sets: [standard, bars, peers, slow]
  look_back: 21
  labels_per_sequence: 42
  scoring: shared
  batch_size: 4096
  sequence_multiple: 32
  min_steps_per_epoch: 100
model:
  ensemble: 4
  member_sets: [[standard], [standard, bars, peers, slow]]
  hidden_size: 32
  num_layers: 2
  learning_rate: 0.006
  schedule: linear
trainer:
  max_epochs: 2
