"""`syftnode link`, `invite`, `revoke`, `users` and `metrics-token`."""

import argparse
import contextlib

from syftnode.cli.output import print_rows
from syftnode.hub.folder import is_hub_folder
from syftnode.node import invitations, owner_urls
from syftnode.node.state import StateFolder, users
from syftnode.protocol.errors import StateError


def link(options: argparse.Namespace) -> None:
    state = StateFolder(options.state)
    if options.console and is_hub_folder(state):
        raise StateError("a hub has no console; leave out --console for its owner's link")
    print(owner_urls.console(state) if options.console else owner_urls.link(state).url())


def invite(options: argparse.Namespace) -> None:
    print(invitations.invite(StateFolder(options.state), options.name).url())


def revoke(options: argparse.Namespace) -> None:
    if options.name == users.OWNER.name:
        with contextlib.closing(StateFolder(options.state)) as state:
            users.replace_owner_token(state)
        print("The owner's link no longer works. `syftnode link` prints the new one.")
    else:
        invitations.revoke(StateFolder(options.state), options.name)
        print(f"{options.name} can no longer connect.")


def list_users(options: argparse.Namespace) -> None:
    print_rows(users.invited(StateFolder(options.state)), options.json, ("name", "invited"), "Nobody is invited.")


def metrics_token(options: argparse.Namespace) -> None:
    print(users.metrics_token(StateFolder(options.state)))
