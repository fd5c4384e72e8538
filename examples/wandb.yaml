# Stack this on a config to log to Weights & Biases as well as TensorBoard. Remove `offline` to upload.
trainer:
  logger:
    class_path: lightning.pytorch.loggers.WandbLogger
    init_args:
      project: stocklstm
      offline: true
