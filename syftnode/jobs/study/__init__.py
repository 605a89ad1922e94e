"""Consent that is given once, to named analyses. It computes nothing; `node/approvals/studies.py` enforces it."""
