"""`syftnode invite`, `revoke`, `users` and `metrics-token`."""

import argparse
import contextlib

from syftnode.cli.output import print_rows
from syftnode.node import people
from syftnode.node.state import State, users


def invite(options: argparse.Namespace) -> None:
    print(people.invite(State(options.state), options.name).url())


def revoke(options: argparse.Namespace) -> None:
    if options.name == users.OWNER.name:
        with contextlib.closing(State(options.state)) as state:
            users.replace_owner_token(state)
        print("The owner's link no longer works. `syftnode serve` prints the new one.")
    else:
        people.revoke(State(options.state), options.name)
        print(f"{options.name} can no longer connect.")


def list_users(options: argparse.Namespace) -> None:
    print_rows(users.invited(State(options.state)), options.json, ("name", "invited"), "Nobody is invited.")


def metrics_token(options: argparse.Namespace) -> None:
    print(users.metrics_token(State(options.state)))
