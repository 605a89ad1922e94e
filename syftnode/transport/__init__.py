"""WebSockets, TLS, dialling and resumption, for clients, nodes, peers and hubs."""
