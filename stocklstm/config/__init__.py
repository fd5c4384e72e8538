"""Words, files and dicts are parsed once, by `parsing`, into the frozen `Settings` that the rest of the code uses."""
