"""Where a training run's time goes. It works on any LightningModule, and knows nothing of stocks."""
