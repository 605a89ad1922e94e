"""Differential privacy for one row added to or removed from a dataset.

It covers what is released, and not how long a release takes. The caller charges the budget before it releases.
"""
