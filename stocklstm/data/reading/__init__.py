"""From files as people save them to typed rows: sources, then dialect, then chunks, then numbers and dates."""
