import contextlib

import pytest

from syftnode.protocol.url import Link
from syftnode.transport import hub_protocol
from syftnode.transport.dial import dial_for
from syftnode.transport.websocket import Closed
from tests.middlemen import websocket_server


def test_an_end_that_pings_and_never_reads_is_given_up():
    def ping(connection):
        with connection.protocol_mutex, contextlib.suppress(OSError):  # The server's reading thread waits for it.
            for _ in range(300):
                connection.socket.sendall((b"\x89\x7d" + bytes(125)) * 1000)

    with websocket_server(ping) as port:
        socket = dial_for(Link(False, "127.0.0.1", port), [hub_protocol.SUBPROTOCOL], 10)
        with contextlib.closing(socket), pytest.raises(Closed, match="reads nothing"):  # noqa: PT012
            while len(socket._unsent) < 10_000:
                socket.receive()
