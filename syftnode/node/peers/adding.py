"""Makes another node a peer, for the command and for the console."""

from syftnode.node.state import StateFolder, peers
from syftnode.protocol import limits
from syftnode.protocol.url import Link
from syftnode.serde.codecs import find_codec
from syftnode.transport.dial import Authority, dial


def add_peer(state: StateFolder, link: Link, name: str | None, ca: Authority = None) -> str:
    """Dials it, to learn its key. Returns the peer's name, which by default is the node's own."""
    socket, welcome = dial(link, find_codec("msgpack"), limits.HANDSHAKE_SECONDS, ca)
    socket.say_goodbye()
    socket.close()
    name = name or welcome.node
    # However the certificate was verified just now, it is this key that is trusted from here on.
    proven = socket.identity(welcome.identity)
    peers.add(
        state, name, proven, welcome.identity, link._replace(pin=proven.partition("@")[0] if link.secure else None)
    )
    return name
