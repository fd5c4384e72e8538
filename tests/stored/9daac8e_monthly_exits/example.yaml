format_version: 1
name: old
data:
  path: prices.csv
  look_back: 3
  horizon: 1
  features:
  - ret_1
  - max_ret_20
  batch_size: 64
model:
  hidden_size: 4
  num_layers: 1
trainer:
  max_epochs: 1
  accelerator: cpu
  precision: 32-true
  logger: false
