"""Connections between nodes whose owners have made them peers."""
