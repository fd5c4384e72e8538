"""The cache folder, which keeps each converted table."""
