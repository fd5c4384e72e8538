format_version: 1
name: join
data:
  path: prices.csv
  features:
  - ret_1
  - max_ret_20
  - spread
  - rating
  look_back: 5
  horizon: 2
  batch_size: 64
  join:
  - weekly.csv
  - path: ratings.csv
    lag: 3
model:
  hidden_size: 4
  num_layers: 1
trainer:
  max_epochs: 1
  accelerator: cpu
  precision: 32-true
  logger: false
