"""Copies between nodes whose owners have made them peers. The client names the other node, and never its address."""

import weakref

from syftnode.protocol.messages import Claim, Expect, HasPeer, SendToPeer
from syftnode.tensors.pointer.handle import Handle, Location

# What each connection's node has said of other nodes. Asking again at every move would cost a round trip.
_KNOWN: weakref.WeakKeyDictionary[Location, dict[str, bool]] = weakref.WeakKeyDictionary()


def are_peers(origin: Location, destination: Location) -> bool:
    """Whether `origin` may dial `destination`."""
    if origin.identity is None or destination.identity is None:
        return False
    known = _KNOWN.setdefault(origin, {})
    if destination.identity not in known:
        known[destination.identity] = origin.channel.ask(HasPeer(destination.identity))
    return known[destination.identity]


def copy_directly(handle: Handle, destination: Location) -> Handle | None:
    """A copy on the other node, or None if the values have to go through the client."""
    origin = handle.location
    if destination.identity is None or not are_peers(origin, destination):
        return None
    ticket = destination.channel.ask(Expect())
    if origin.channel.ask(SendToPeer(handle.id, destination.identity, ticket)):
        return destination.channel.ask(Claim(ticket))
    _KNOWN[origin][destination.identity] = False
    return None
