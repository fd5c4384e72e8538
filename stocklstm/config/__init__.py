"""From config files and the command line to typed options. `options` declares each one, and `parser` reads them."""
