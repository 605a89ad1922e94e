"""A node's part in computing on shared values: its seats in groups, and the two carriers of their messages."""

from syftnode.worker.shares.party_sessions import PartySessions

__all__ = ["PartySessions"]
