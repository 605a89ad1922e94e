"""A program that several nodes compute together on secret shares."""
