# For `wandb sweep examples/wandb_sweep.yaml`. The agent passes each parameter as --key=value.
method: bayes
metric:
  name: val_loss
  goal: minimize
parameters:
  model.learning_rate:
    distribution: log_uniform_values
    min: 0.001
    max: 0.02
  model.dropout:
    values: [0.0, 0.1, 0.2]
command:
  - stocklstm
  - fit
  - --config=configs/v100.yaml
  - --config=examples/wandb.yaml
  - --trainer.logger.init_args.offline=false
  - --data.path=data/features.csv
  - ${args}
