"""Everything from a file to a batch. `module.StockDataModule` is the door."""
