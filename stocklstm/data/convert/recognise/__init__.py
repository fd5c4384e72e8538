"""Find out what a file is: its shape, its kind, and what each of its columns is for."""
