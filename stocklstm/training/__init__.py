"""From a config to a finished run: options, hardware, run folders and resume."""
