"""`syftnode invite`, `revoke` and `users`."""

import argparse

from syftnode.cli.output import print_rows
from syftnode.node.state import State, published, requests, users
from syftnode.protocol.errors import StateError
from syftnode.protocol.links import Link


def invite(options: argparse.Namespace) -> None:
    state = State(options.state)
    address = state.setting("link")
    if address is None:
        raise StateError("the node has no address yet; start it with `syftnode serve` once, then invite")
    print(Link.parse(address)._replace(token=users.invite(state, options.name)).url())


def revoke(options: argparse.Namespace) -> None:
    state = State(options.state)
    with state.transaction():
        user = users.User(users.revoke(state, options.name), options.name)
        requests.deny_all_of(state, user.number)
        published.take_down(state, user, ())
    state.sweep()
    print(f"{options.name} can no longer connect.")


def list_users(options: argparse.Namespace) -> None:
    print_rows(users.invited(State(options.state)), options.json, ("name", "invited"), "Nobody is invited.")
