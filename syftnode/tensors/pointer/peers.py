"""Copies between nodes whose owners have made them peers. The client names the other node, and never its address."""

import weakref

from syftnode.protocol.messages import Claim, Expect, SendToPeer
from syftnode.tensors.pointer.handle import Handle, Location

# What each connection's node has said of other nodes. Asking again at every move would cost a round trip.
_KNOWN: weakref.WeakKeyDictionary[Location, dict[str, bool]] = weakref.WeakKeyDictionary()


def are_peers(origin: Location, destination: Location) -> bool:
    return False


def copy_directly(handle: Handle, destination: Location) -> Handle | None:
    """A copy on the other node, or None if the client has to carry it."""
    if not are_peers(handle.location, destination):
        return None
    assert destination.identity is not None
    ticket = destination.channel.ask(Expect())
    handle.location.channel.ask(SendToPeer(handle.id, destination.identity, ticket))
    return destination.channel.ask(Claim(ticket))
