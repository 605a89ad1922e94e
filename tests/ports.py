"""A port for a server that is stopped and started again."""

import contextlib
import socket


@contextlib.contextmanager
def reserved_port():
    """A server can listen on it, and while none does, the system gives it to nobody else."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
