"""The nodes that this one may dial."""

from typing import Any, NamedTuple

from syftnode.node.console.handlers import Caller, handler
from syftnode.node.state import peers


class ListPeers(NamedTuple):
    pass


@handler(for_stewards=True)
def listed(caller: Caller, _: ListPeers) -> list[dict[str, Any]]:
    return peers.listed(caller.state)
