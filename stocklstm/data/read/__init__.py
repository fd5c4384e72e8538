"""A file, as people save it, to Arrow columns. Nothing here knows what a column means."""
