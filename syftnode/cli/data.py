"""`syftnode data`."""

import argparse
from typing import Any

from syftnode.cli.output import print_rows
from syftnode.cli.terminal import printable
from syftnode.datasets.labels import MIN_CELL, Labels, list_labels
from syftnode.datasets.mock import aligned
from syftnode.datasets.readers import Table, read_table
from syftnode.hub.folder import refuse_hub_folder
from syftnode.node.state import StateFolder, budgets, datasets
from syftnode.node.state.datasets import Hosted, Policy
from syftnode.privacy.rules import RULES
from syftnode.protocol.errors import StateError

_FEW_LABELS = 30  # With more, the targets are measurements, and rare values are no sign of a mistake.


def _rules(policy: Policy) -> str:
    return " and ".join(RULES[rule] for rule in policy.require) or "nothing"


def _budget(state: StateFolder, dataset: Hosted) -> list[str]:
    left, others = budgets.remaining(state, dataset), [each.name for each in budgets.sharing(state, dataset)]
    sentences = (
        [] if left is None else [f"Of its budget, epsilon {dataset.policy.epsilon:g}, {left.epsilon:g} is left."]
    )
    if budgets.has_charges(state, dataset):
        sentences.append("What was spent under its name or on its rows stays spent, unless you give --fresh-budget.")
    if left is not None and len(others) > 1:
        sentences.append(f"These have rows in common, so each is charged for all: {', '.join(others)}.")
    return sentences


def describe_hosted(state: StateFolder, name: str, table: Table, overlaps: list[str]) -> str:
    dataset = datasets.get(state, name)
    sentences = [f"Hosting {name} as {'public' if dataset.public else 'private'} data of shape {table.data.shape}."]
    if table.classes and not dataset.public:
        sentences.append(f"Users will see its {len(table.classes) - len(dataset.rare_labels)} class names.")
    if dataset.rare_labels:
        sentences.append(f"It has {len(dataset.rare_labels)} more, too rare to show; --min-cell changes that.")
    labels, listed = list_labels(table.targets), Labels.from_value(dataset.about["labels"])
    if labels and listed and not table.classes and len(listed.values) < len(labels.values) <= _FEW_LABELS:
        rare = len(labels.values) - len(listed.values)
        sentences.append(
            f"Users will see the labels {listed.values}. {rare} more are too rare to list: are they mistakes?"
        )
    if dataset.public and overlaps:
        sentences.append(f"It has rows of the private {', '.join(overlaps)}, which every user can now read here.")
    if table.left_out:
        sentences.append(f"Left out: {', '.join(table.left_out)}.")
    if dataset.policy.require:
        sentences.append(f"It requires {_rules(dataset.policy)}; --lift removes a rule, even an inherited one.")
    return printable(" ".join([*sentences, *_budget(state, dataset)]))


def _rule_changes(options: argparse.Namespace) -> tuple[tuple[str, ...], list[str]]:
    """The rules to add, and those to lift."""
    if both := set(options.require) & set(options.lift):
        raise StateError(f"{min(both)} is both required and lifted; give only one of the two")
    lifted = list(RULES) if "nothing" in options.require else options.lift
    return tuple(sorted(set(options.require) - {"nothing"})), lifted


def _budget_changes(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("epsilon", "delta") if getattr(options, name) is not None}


def set_policy(options: argparse.Namespace) -> None:
    state = StateFolder(options.state)
    before = datasets.change_policy(state, options.name, *_rule_changes(options), **_budget_changes(options))
    if options.fresh_budget:
        datasets.refill_budget(state, options.name)
    dataset = datasets.get(state, options.name)
    after = dataset.policy
    sentences = [f"{options.name} requires {_rules(after)}."]
    if after.require != before.require:
        sentences.append(f"It required {_rules(before)}.")
    sentences += [
        f"Its {part} was {'not set' if old is None else f'{old:g}'}, and is {new:g}."
        for part, old, new in (("epsilon", before.epsilon, after.epsilon), ("delta", before.delta, after.delta))
        if old != new
    ]
    if before.paused:
        sentences.append("It is no longer paused.")
    print(printable(" ".join([*sentences, *_budget(state, dataset)])))


def add(options: argparse.Namespace) -> None:
    min_cell = MIN_CELL if options.min_cell is None else options.min_cell
    if min_cell < 1:
        raise StateError("--min-cell must be at least 1")
    table = read_table(options.file, options.target)
    mock = options.mock and aligned(read_table(options.mock, options.target), table)
    state = StateFolder(options.state, create=True)
    refuse_hub_folder(state)
    if not options.public and state.setting("no_auth") == "yes" and not state.claim():
        raise StateError(
            "the running node asks for no token, so it cannot hold private data; restart it without --no-auth"
        )
    require, lift = _rule_changes(options)
    extras = {name: getattr(options, name) for name in ("public", "description", "tags", "fresh_budget")}
    policy = Policy(require=require, **_budget_changes(options))
    overlaps = datasets.add(
        state, options.name, table, mock=mock, policy=policy, lift=lift, min_cell=min_cell, **extras
    )
    print(describe_hosted(state, options.name, table, overlaps))


def list_datasets(options: argparse.Namespace) -> None:
    print_rows(
        budgets.datasets_listed(StateFolder(options.state)),
        options.json,
        ("name", "public", "shape", "mock", "epsilon_left", "paused", "unconfirmed", "require", "tags", "description"),
        "There are no datasets.",
    )


def remove(options: argparse.Namespace) -> None:
    datasets.remove(StateFolder(options.state), options.name)
    print(f"{options.name} is removed.")
