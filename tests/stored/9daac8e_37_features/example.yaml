format_version: 1
name: old
data:
  path: features.csv
  look_back: 5
  batch_size: 64
model:
  hidden_size: 4
  num_layers: 1
trainer:
  max_epochs: 1
  accelerator: cpu
  precision: 32-true
  logger: false
