"""Read a user's file, in whatever form it was saved, into Arrow columns. `convert` decides what each column is for.

`sources` finds the files, `header` their columns and `chunks` their rows. `numbers` and `dates` then parse the cells.
"""
