"""The protocol of PySyft 0.2 clients. Only `protocol/dialects.py` loads it, by name, in a user's worker."""
