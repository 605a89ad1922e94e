"""The scientist's end: connections, batching, and the objects that stand for nodes."""
