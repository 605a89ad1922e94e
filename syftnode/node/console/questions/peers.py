"""The nodes that this one may dial."""

from typing import Any, NamedTuple

from syftnode.node.console.handlers import Caller, handler
from syftnode.node.peers.adding import add_peer
from syftnode.node.state import peers
from syftnode.protocol.url import Link


class ListPeers(NamedTuple):
    pass


class AddPeer(NamedTuple):
    link: str
    name: str | None = None


class RemovePeer(NamedTuple):
    name: str


@handler(for_stewards=False)
def add(caller: Caller, asked: AddPeer) -> str:
    return add_peer(caller.state, Link.parse(asked.link), asked.name)


@handler(for_stewards=False)
def remove(caller: Caller, asked: RemovePeer) -> None:
    peers.remove(caller.state, asked.name)


@handler(for_stewards=True)
def listed(caller: Caller, _: ListPeers) -> list[dict[str, Any]]:
    return peers.listed(caller.state)
