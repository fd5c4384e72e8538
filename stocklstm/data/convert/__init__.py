"""Turn the user's files into the table. Start reading at `pipeline`."""
