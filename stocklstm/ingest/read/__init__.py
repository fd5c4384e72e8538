"""Read a user's file, in whatever form it was saved, into Arrow columns. What they are for is decided elsewhere.

`sources` finds the files, `find_header` their columns and `chunks` their rows. `numbers` and `dates` parse the cells.
"""
