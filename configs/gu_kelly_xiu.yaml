# Gu, Kelly and Xiu (2020), for `stocklstm walk-forward` on a monthly file. docs/studies.md says where it differs.
format_version: 1
test_days: 12
window: expanding
groups: 10
patience: 5
data:
  target: return
  scaling: rank
  look_back: 1
  horizon: 1
  label_lag: 0
  batch_size: 10000
  min_steps_per_epoch: 10
model:
  network: mlp
  hidden_size: 32
  num_layers: 1
  head_sizes: [16, 8]
  # Without the paper's batch norm, layers this narrow lose their ReLUs, and then many stocks get the same score.
  head_activation: elu
  learning_rate: 0.003
  weight_decay: 0.1
trainer:
  max_epochs: 100
