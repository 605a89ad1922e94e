"""Runs a PySyft 0.2 client's commands in its user's worker."""
