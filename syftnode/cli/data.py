"""`syftnode data`."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

import msgspec

from syftnode.cli.output import print_rows
from syftnode.cli.source_flags import read_options
from syftnode.cli.terminal import printable
from syftnode.datasets.changes import changes
from syftnode.datasets.contents import Contents
from syftnode.datasets.labels import MIN_CELL, Labels, list_labels
from syftnode.datasets.mock import options_for_mock
from syftnode.datasets.options import ReadOptions
from syftnode.datasets.schema import fields_of
from syftnode.hub.folder import refuse_hub_folder
from syftnode.node.state import StateFolder, budgets, datasets, hosting, users
from syftnode.node.state.datasets import Hosted, Policy
from syftnode.node.state.origins import Origin
from syftnode.privacy.rules import RULES
from syftnode.protocol.errors import StateError
from syftnode.protocol.names import listed

_FEW_LABELS = 30  # With more, the targets are measurements, and rare values are no sign of a mistake.
_EVERYBODY = "Every invited user can now see it."
_LISTED = (
    "name",
    "version",
    "public",
    "shape",
    "mock",
    "users",
    "epsilon_left",
    "paused",
    "unconfirmed",
    "require",
    "tags",
    "description",
)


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


def _users(state: StateFolder, policy: Policy) -> list[str]:
    if policy.users is None:
        return []
    strangers = sorted(set(policy.users) - {user["name"] for user in users.invited(state)} - {users.OWNER.name})
    sentences = [f"Only {listed(['you', *policy.users])} can see it; --all-users lifts that, even if it is inherited."]
    return sentences + [f"Not invited yet: {listed(strangers)}."] * bool(strangers)


def _labels(dataset: Hosted, contents: Contents) -> list[str]:
    sentences = []
    if contents.classes and not dataset.public:
        sentences.append(f"Users will see its {len(contents.classes) - len(dataset.rare_labels)} class names.")
    if dataset.rare_labels:
        sentences.append(f"It has {len(dataset.rare_labels)} more, too rare to show; --min-cell changes that.")
    shown, targets = Labels.from_value(dataset.about["labels"]), contents.targets
    if shown and targets and not contents.classes and len(targets.shape) <= 2:
        labels = list_labels(targets, gaps=True)
        if labels and len(shown.values) < len(labels.values) <= _FEW_LABELS:
            rare = len(labels.values) - len(shown.values)
            sentences.append(
                f"Users will see the labels {shown.values}. {rare} more are too rare to list: are they mistakes?"
            )
    fields = fields_of(dataset.about).values()
    if with_levels := [each.name for each in fields if each.levels and each.name not in contents.target_names]:
        sentences.append(f"Users will see the common levels of {listed(with_levels)}.")
    return sentences


def describe_hosted(state: StateFolder, name: str, contents: Contents, overlaps: list[str]) -> str:
    dataset = datasets.get(state, name)
    sentences = [f"Hosting {name} as {'public' if dataset.public else 'private'} data of shape {contents.data.shape}."]
    if contents.people:
        sentences.append(f"Its rows are of {dataset.about['people']:,} people, by {contents.people.column}.")
    sentences += _labels(dataset, contents)
    if dataset.public and overlaps:
        sentences.append(f"It has rows of the private {', '.join(overlaps)}, which every user can now read here.")
    if contents.left_out:
        sentences.append(f"Left out: {listed(contents.left_out)}.")
    if dataset.policy.require:
        sentences.append(f"It requires {_rules(dataset.policy)}; --lift removes a rule, even an inherited one.")
    return printable(
        " ".join([*sentences, *contents.warnings(), *_users(state, dataset.policy), *_budget(state, dataset)])
    )


def read_source(source: str | Path, options: ReadOptions, state: Path) -> Contents:
    """A large table is kept on the state folder's disk meanwhile, which is where its owner wants private rows."""
    from syftnode.datasets.reading import read_dataset  # It imports Arrow, which the other commands do without.

    return read_dataset(
        source, options, next(each for each in (state / "files", *state.absolute().parents) if each.is_dir())
    )


def _read_mock(options: argparse.Namespace, reading: ReadOptions, real: Contents) -> Contents | None:
    return options.mock and read_source(options.mock, options_for_mock(reading, real), options.state)


def _rule_changes(options: argparse.Namespace) -> tuple[tuple[str, ...], list[str]]:
    """The rules to add, and those to lift."""
    if both := set(options.require) & set(options.lift):
        raise StateError(f"{min(both)} is both required and lifted; give only one of the two")
    lifted = list(RULES) if "nothing" in options.require else options.lift
    return tuple(sorted(set(options.require) - {"nothing"})), lifted


def _user_changes(options: argparse.Namespace) -> dict[str, Any]:
    named = {} if options.users is None else {"users": tuple(sorted(set(filter(None, options.users))))}
    return {"users": None} if options.all_users else named


def _policy_changes(options: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(options, name) for name in ("epsilon", "delta") if getattr(options, name) is not None}
    return given | _user_changes(options)


def _count_rows_as_people(state: StateFolder, name: str) -> None:
    origin = datasets.get(state, name).origin
    if origin.options and origin.options.id:
        raise StateError(f"{name} has people, by {origin.options.id}; to change that, use `syftnode data update`")
    said = origin.options and dataclasses.replace(origin.options, no_id=True)
    datasets.set_origin(state, name, msgspec.structs.replace(origin, options=said, repeating=None))


def set_policy(options: argparse.Namespace) -> None:
    state = StateFolder(options.state)
    if options.no_id:
        _count_rows_as_people(state, options.name)
    before = datasets.change_policy(state, options.name, *_rule_changes(options), **_policy_changes(options))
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
    if before.users is not None and after.users is None:
        sentences.append(_EVERYBODY)
    print(printable(" ".join([*sentences, *_users(state, after), *_budget(state, dataset)])))


def add(options: argparse.Namespace) -> None:
    reading = read_options(options)
    contents = read_source(options.source, reading, options.state)
    mock, origin = _read_mock(options, reading, contents), Origin.of(contents, reading, options.min_cell or MIN_CELL)
    state = StateFolder(options.state, create=True)
    refuse_hub_folder(state)
    if not options.public and state.setting("no_auth") == "yes" and not state.claim():
        raise StateError(
            "the running node asks for no token, so it cannot hold private data; restart it without --no-auth"
        )
    require, lift = _rule_changes(options)
    extras = {name: getattr(options, name) for name in ("public", "description", "tags", "fresh_budget", "all_users")}
    policy = Policy(require=require, **_policy_changes(options))
    overlaps = hosting.add(state, options.name, contents, mock=mock, policy=policy, origin=origin, lift=lift, **extras)
    print(describe_hosted(state, options.name, contents, overlaps))


def _next_options(before: Hosted, options: argparse.Namespace) -> ReadOptions:
    from syftnode.datasets.readers.database import is_database

    given, kept = read_options(options), before.origin.options or ReadOptions()
    if not before.origin.options and before.about["columns"] and before.about["targets"] and not given.target:
        raise StateError(
            f"{before.name} was added before options were kept; give its --target and any others once more"
        )
    return (kept if is_database(options.source) else dataclasses.replace(kept, query=None)).updated(given)


def update(options: argparse.Namespace) -> None:
    state = StateFolder(options.state)
    before = datasets.get(state, options.name)
    reading = _next_options(before, options)
    contents = read_source(options.source, reading, options.state)
    origin = Origin.of(contents, reading, options.min_cell or before.origin.min_cell)
    mock = _read_mock(options, reading, contents)
    if changed := _user_changes(options):  # first, so that nobody else ever sees the new version
        datasets.set_policy(state, before.name, **changed)
        print(printable(" ".join(_users(state, datasets.get(state, before.name).policy)) or _EVERYBODY))
    done = hosting.update(state, before, contents, origin, mock)
    if done is None:
        print(printable(f"Nothing has changed in its rows, so {before.name} stays at version {before.number}."))
        return
    after = datasets.get(state, options.name)
    lines = [f"{after.name} is now at version {after.number}.", *changes(before.about, after.about)]
    if done.stale:
        lines.append(f"These open requests were for the last version, and are now stale: {listed(done.stale)}.")
    if done.mock_problem:
        lines.append(f"Users now get made-up rows in place of your mock, unless you give --mock: {done.mock_problem}.")
    print("\n".join([*map(printable, lines), describe_hosted(state, after.name, contents, done.overlaps)]))


def list_datasets(options: argparse.Namespace) -> None:
    print_rows(
        budgets.datasets_listed(StateFolder(options.state)),
        options.json,
        _LISTED,
        "There are no datasets.",
    )


def remove(options: argparse.Namespace) -> None:
    datasets.remove(StateFolder(options.state), options.name)
    print(f"{options.name} is removed.")
