"""A small real table for the demo and the sandbox. CREDIT.md names its makers and its licence."""
