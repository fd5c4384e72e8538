"""Columns to the one Parquet table. `pipeline` runs the steps in order."""
