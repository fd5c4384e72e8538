"""Read the files once into numbers on disk, and give the rows back sorted by stock and day. Both pipelines do this."""
