"""All that exists for PySyft 0.2.

For its unmodified clients: `relay` and `peer_moves` run in the node process, and `worker` and `codec` in a user's
worker. `protocol/dialects.py` registers them by name. For its programs: the other modules give `sy` its old names.
"""
