# Fischer and Krauss (2018), for `stocklstm walk-forward` on daily prices. docs/studies.md says where it differs.
# Give the index's members with --data.universe.
format_version: 1
train_days: 750
val_days: 150
test_days: 250
window: rolling
top: 10
costs: [0, 5]
patience: 10
data:
  features: [ret_1]
  scaling: standard
  look_back: 240
  horizon: 1
  label_lag: 0
  quantiles: 2
  scoring: shared
  labels_per_sequence: 120
  batch_size: 4096
  min_steps_per_epoch: 20
model:
  hidden_size: 25
  num_layers: 1
  dropout: 0.1
  pad_features_to: 1
  learning_rate: 0.01
trainer:
  max_epochs: 30
