"""The other nodes that this one may dial: those whose invitation its owner has added, and no others."""

from typing import Any, NamedTuple

from syftnode.node.state import audit
from syftnode.node.state.folder import StateFolder, even_on_a_full_disk
from syftnode.node.state.names import check_name
from syftnode.node.state.users import OWNER
from syftnode.protocol.errors import StateError
from syftnode.protocol.url import Link


class Peer(NamedTuple):
    name: str
    identity: str
    signer: str  # the key that it signs with, in hex
    link: Link


def add(state: StateFolder, name: str, identity: str, signer: str, link: Link) -> None:
    """Adding the same node again replaces its link."""
    with state.transaction() as db:
        if state.row("SELECT 1 FROM peers WHERE name = ? AND identity != ?", check_name(name, "peer"), identity):
            raise StateError(
                f"another node is a peer under the name {name!r}; remove that one, or give this one another name"
            )
        db.execute("INSERT OR REPLACE INTO peers VALUES (?, ?, ?, ?)", (name, identity, signer, link.url()))
        audit.record(state, OWNER.name, "add peer", peer=name, identity=identity, address=link.address)


@even_on_a_full_disk
def remove(state: StateFolder, name: str) -> None:
    with state.transaction() as db:
        if not db.execute("DELETE FROM peers WHERE name = ?", (name,)).rowcount:
            raise StateError(f"there is no peer called {name!r}; `syftnode peer list` shows them")
        audit.record(state, OWNER.name, "remove peer", peer=name)


def _select(state: StateFolder, condition: str = "TRUE", *parameters: str) -> list[Peer]:
    rows = state.rows(f"SELECT name, identity, signer, link FROM peers WHERE {condition} ORDER BY name", *parameters)
    return [Peer(name, identity, signer, Link.parse(link)) for name, identity, signer, link in rows]


def listed(state: StateFolder) -> list[dict[str, Any]]:
    return [{"name": peer.name, "address": peer.link.address, "identity": peer.identity} for peer in _select(state)]


def by_signer(state: StateFolder) -> dict[str, str]:
    return dict(map(tuple, state.rows("SELECT signer, name FROM peers")))


def find(state: StateFolder, identity: str) -> Peer | None:
    return next(iter(_select(state, "identity = ?", identity)), None)


def signing_with(state: StateFolder, key: str) -> list[Peer]:
    """A peer names its own key when it is added, so there can be several."""
    return _select(state, "signer = ?", key)
