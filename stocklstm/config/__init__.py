"""The options, and their parser. `parsing` turns words and files, once, into the frozen `Settings`."""
