"""A worker's direct links to its user's workers on its node's peers. The worker has no network, so its node pumps.

A link is a blocking stream socket with bounded buffers. Closing it gives the other end EOF after all that was sent. So
does the end of either worker, the removal of the peer or the revocation of its invitation, but those drop what is on
its way. One node's being the other's peer is enough: that other one dials.
"""

import socket

from syftnode.worker.store import Host


def expect(host: Host) -> tuple[str, socket.socket]:
    """A ticket for one `dial`, and this end of the link, usable at once. It reads EOF if nobody dials in a minute."""
    ticket, (descriptor,) = host.call("expect_link")
    return ticket, socket.socket(fileno=descriptor)


def dial(host: Host, identity: str, ticket: str) -> socket.socket | None:
    """The link to whoever holds the ticket on that node. None if it is not a peer, or cannot be reached."""
    _, descriptors = host.call("dial_link", identity, ticket)
    return socket.socket(fileno=descriptors[0]) if descriptors else None
