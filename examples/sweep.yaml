# stocklstm sweep --config configs/cpu.yaml --config examples/sweep.yaml
method: grid
search:
  model.learning_rate: [0.003, 0.01]
  model.dropout: [0.0, 0.2]
