"""Letting users in and putting them out, for the owner's commands and the console alike."""

from syftnode.node.state import State, published, requests, users
from syftnode.protocol.errors import StateError
from syftnode.protocol.links import Link


def invite(state: State, name: str) -> Link:
    """The user's link, which replaces any that they had."""
    address = state.setting("link")
    if address is None:
        raise StateError("the node has no address yet; start it with `syftnode serve` once, then invite")
    return Link.parse(address)._replace(token=users.invite(state, name))


def revoke(state: State, name: str) -> None:
    """Also denies the user's open requests, and takes down what they published."""
    with state.transaction():
        user = users.User(users.revoke(state, name), name)
        requests.deny_all_of(state, user.number)
        published.take_down(state, user, ())
    state.sweep()
