"""`syftnode data`."""

import argparse
from typing import Any

from syftnode.cli import preview as previews
from syftnode.cli.output import print_rows
from syftnode.cli.terminal import printable
from syftnode.node.hub.folder import refuse_hubs
from syftnode.node.mock import aligned
from syftnode.node.readers import Table, read_table
from syftnode.node.state import State, budgets, datasets
from syftnode.node.state.datasets import Policy
from syftnode.protocol.errors import StateError


def describe_table(name: str, table: Table, public: bool) -> str:
    text = f"Hosting {name} as {'public' if public else 'private'} data of shape {table.data.shape}."
    if table.classes and not public:
        text += f" Users will see its {len(table.classes)} class names."
    return printable(f"{text} Left out: {', '.join(table.left_out)}." if table.left_out else text)


def _policy_changes(options: argparse.Namespace) -> dict[str, Any]:
    require = options.require and tuple(sorted(set(options.require) - {"nothing"}))
    changes = {"epsilon": options.epsilon, "delta": options.delta, "require": require}
    return {name: value for name, value in changes.items() if value is not None}


def set_policy(options: argparse.Namespace) -> None:
    datasets.set_policy(State(options.state), options.name, paused=False, **_policy_changes(options))
    print(f"The rules for {options.name} are changed.")


def add(options: argparse.Namespace) -> None:
    table = read_table(options.file, options.target)
    mock = options.mock and aligned(read_table(options.mock, options.target), table)
    state = State(options.state, create=True)
    refuse_hubs(state)
    if not options.public and state.setting("no_auth") == "yes" and not state.claim():
        raise StateError(
            "the running node asks for no token, so it cannot hold private data; restart it without --no-auth"
        )
    extras = {"mock": mock, "description": options.description, "tags": options.tags}
    datasets.add(state, options.name, table, public=options.public, policy=Policy(**_policy_changes(options)), **extras)
    print(describe_table(options.name, table, options.public))


def list_datasets(options: argparse.Namespace) -> None:
    print_rows(
        budgets.datasets_listed(State(options.state)),
        options.json,
        ("name", "public", "shape", "mock", "epsilon_left", "paused", "require", "tags", "description"),
        "There are no datasets.",
    )


def remove(options: argparse.Namespace) -> None:
    datasets.remove(State(options.state), options.name)
    print(f"{options.name} is removed.")


def preview(options: argparse.Namespace) -> None:
    previews.preview(options.file, options.target, options.json)
