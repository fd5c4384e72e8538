"""Everything that exists only because an earlier release stored or read things differently."""
