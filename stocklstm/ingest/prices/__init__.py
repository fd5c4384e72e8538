"""The pipeline for a file of prices, whose features and labels are built from its returns."""
