"""A node's part in computing on shares: its sessions in groups, and the two transports of their messages."""
