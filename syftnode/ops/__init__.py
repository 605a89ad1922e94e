"""Operators: which are allowed, what each does to its arguments, and what its results will look like."""
