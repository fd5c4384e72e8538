"""Turn a file's raw columns into the Parquet table. `pipeline` runs the steps in order."""
