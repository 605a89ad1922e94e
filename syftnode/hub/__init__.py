"""A relay for nodes that accept no connection. It splices streams of bytes, and can read none of them.

A node keeps a WebSocket open to `/join`. When a client opens one to `/to/ID`, the hub sends the node a ticket, the
node opens `/answer` with it, and the hub passes binary messages between the two. Inside them run TLS to the node's
pinned key, and then the ordinary protocol. Each stream has connections of its own, so a stalled one holds up no other.
"""
