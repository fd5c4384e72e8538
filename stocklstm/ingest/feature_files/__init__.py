"""The pipeline for a feature file, which brings its own features and labels."""
