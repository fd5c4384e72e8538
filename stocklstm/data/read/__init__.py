"""Read a user's file, in whatever form it was saved, into Arrow columns. Nothing here knows what a column means."""
