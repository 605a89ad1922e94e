"""A node's routing id on a hub is the hash of a key that the node shows to that hub alone.

No other node can claim it, strangers cannot guess it, and the node knows its links before it has reached the hub.
"""

import hashlib

from syftnode.node import certificates
from syftnode.node.signing import Signer
from syftnode.node.state import StateFolder
from syftnode.protocol.url import Link, Via
from syftnode.transport.hub_protocol import TO


def key_for(hub: Link, state: StateFolder) -> str:
    """The key differs for each hub, so that a hub cannot use it to pose as the node on another."""
    return Signer(state).derive(f"place on {hub.pin or hub.host}").hex()


def id_of(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32]


def link_through(hub: Link, state: StateFolder) -> Link:
    via = Via(hub.secure, hub.pin, hub.below(TO + id_of(key_for(hub, state))).path)
    return Link(True, hub.host, hub.port, pin=certificates.pin_of_file(certificates.own_certificate(state)), via=via)
