format_version: 1
name: sharpe
monitor: sharpe
data:
  path: prices.csv
  features:
  - ret_1
  - max_ret_20
  look_back: 5
  horizon: 2
  batch_size: 240
  target: rank
model:
  hidden_size: 4
  num_layers: 1
  loss: sharpe
  cost_bps: 10
trainer:
  max_epochs: 1
  accelerator: cpu
  precision: 32-true
  logger: false
