"""Gradient-boosted trees over several sites. docs/boosting.md is the manual.

Every site runs `fitting.py` on its own rows, and sees the same pooled sums, so all grow the same trees. The coordinator
only carries and adds messages that it cannot read, as `exchange.py` says, and is sent the model at the end.
"""
