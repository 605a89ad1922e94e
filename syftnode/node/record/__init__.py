"""The record of releases: what has left the node, in words, tied to the audit log, and signed when it is exported."""
