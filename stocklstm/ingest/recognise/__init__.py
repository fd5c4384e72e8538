"""Find out what shape a file has, and which columns hold its stocks and dates."""
