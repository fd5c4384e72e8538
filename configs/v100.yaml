# The 3 x 72 LSTM, made fast for a V100. It also runs on any other GPU, and on a CPU.
# Add your file with --data.path=FILE. Without one it trains on a synthetic sample.
format_version: 1
monitor: rank_ic
patience: 3
data:
  look_back: 21
  labels_per_sequence: 42
  scoring: shared
  batch_size: 32768
  sequence_multiple: 32
  min_steps_per_epoch: 40
model:
  hidden_size: 72
  num_layers: 3
  layout: dense
  learning_rate: 0.01
  schedule: linear
trainer:
  accelerator: auto
  # Precision is left unset, so it follows the hardware: 16-mixed on a V100.
  max_epochs: 4
