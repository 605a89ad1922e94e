"""Child processes: the fork server, the sandbox, memory quotas and messages between processes."""
