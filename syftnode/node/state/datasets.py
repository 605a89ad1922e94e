"""Hosted datasets. Each is copied into the state folder once, in a form that every worker can map."""

import contextlib
import hashlib
import json
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from syftnode.datasets import schema
from syftnode.datasets.fingerprints import Fingerprint
from syftnode.datasets.labels import MIN_CELL
from syftnode.datasets.readers import Table
from syftnode.node.state import accounts, audit, jobs
from syftnode.node.state.folder import StateFolder, even_on_a_full_disk
from syftnode.node.state.users import OWNER, check_name
from syftnode.privacy.accounting import Cost
from syftnode.privacy.rules import RULES
from syftnode.protocol.errors import DatasetError, StateError
from syftnode.serde import blob_file


class Policy(NamedTuple):
    """What may be released of a private dataset without approval, and what its training jobs must use."""

    epsilon: float | None = None
    delta: float = 1e-4
    require: tuple[str, ...] = ()  # of `RULES`
    paused: bool = False  # a job on the budget has crashed, so until the owner has looked, all need approval


class Hosted(NamedTuple):
    name: str
    public: bool
    transient: bool
    digest: str
    about: dict[str, Any]  # all of which its users may see
    file: str
    mock_file: str | None
    policy: Policy
    record: int | None
    rare_labels: dict[str, str]
    account: int | None


def hosted(state: StateFolder) -> dict[str, Hosted]:
    def read(row: Any) -> Hosted:
        policy = json.loads(row["policy"])
        flags = {flag: bool(row[flag]) for flag in ("public", "transient")}
        parsed = {name: json.loads(row[name]) for name in ("about", "rare_labels")}
        return Hosted(**{**row, **flags, **parsed, "policy": Policy(**{**policy, "require": tuple(policy["require"])})})

    query = "SELECT datasets.*, account FROM datasets LEFT JOIN records ON number = record ORDER BY datasets.name"
    return {row["name"]: read(row) for row in state.rows(query)}


def _arrays(table: Table) -> dict[str, np.ndarray]:
    return {"data": table.data} if table.targets is None else {"data": table.data, "targets": table.targets}


def _bytes(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _save(state: StateFolder, stack: contextlib.ExitStack, table: Table) -> str:
    arrays = _arrays(table)
    parts = {"data": _bytes(table.data), "padding": memoryview(bytes(-table.data.nbytes % blob_file.ALIGNMENT))}
    if table.targets is not None:
        parts["targets"] = _bytes(table.targets)
    typed = {name: (blob_file.DTYPES[array.dtype.name], array.shape) for name, array in arrays.items()}
    path = stack.enter_context(state.adding_file(".safetensors"))
    with state.writing(path) as draft, draft.open("wb") as file:
        file.writelines([blob_file.header({name: len(part) for name, part in parts.items()}, typed), *parts.values()])
    return path.name


def _contents(table: Table) -> tuple[dict[str, Any], str]:
    """What describes the table, and a hash of that and its values."""
    arrays = _arrays(table)
    for array in arrays.values():
        if array.dtype.name not in blob_file.DTYPES:
            raise DatasetError(
                f"{array.dtype.name} cannot be hosted; save the array as one of {', '.join(blob_file.DTYPES)}"
            )
    shapes = {part: {"dtype": array.dtype.name, "shape": list(array.shape)} for part, array in arrays.items()}
    contents = {"columns": list(table.columns), "classes": list(table.classes), "tensors": shapes}
    digest = hashlib.sha256(json.dumps(contents).encode())
    for array in arrays.values():
        digest.update(_bytes(array))
    return contents, digest.hexdigest()


def _refuse_others_rows(state: StateFolder, mock: Table) -> None:
    for other in accounts.related(state, "", "", Fingerprint.of(mock), if_in_doubt=False):
        raise DatasetError(
            f"the mock has rows of the private dataset {other.name!r}, and a mock is public; make some up"
        )


def _inherited(policy: Policy, others: Sequence[accounts.Record], public: bool, lift: Collection[str]) -> Policy:
    """With the rules of the datasets that have had its name or its rows."""
    rules = {rule: other.name for other in others for rule in other.require if rule not in lift}
    if not public:
        require = tuple(sorted({*policy.require, *rules}))
        return policy._replace(require=require, paused=any(other.paused for other in others))
    for rule, other in rules.items():
        raise StateError(
            f"this has the name or rows of the private dataset {other!r}, for which you required {RULES[rule]}; "
            f"to make it public all the same, use `syftnode data add --public --lift {rule}`"
        )
    return policy


def add(
    state: StateFolder,
    name: str,
    table: Table,
    *,
    public: bool,
    transient: bool = False,
    mock: Table | None = None,
    description: str | None = None,
    tags: Sequence[str] = (),
    policy: Policy | None = None,
    min_cell: int = MIN_CELL,
    lift: Collection[str] = (),
    fresh_budget: bool = False,
) -> list[str]:
    """It takes over the charges and the rules of every private dataset that has had its name or some of its rows.

    Returns the names of those that are hosted now.
    """
    check_name(name, "dataset")
    contents, digest = _contents(table)

    def is_there_already() -> bool:
        existing = hosted(state).get(name)
        if existing and not (existing.transient and transient):
            raise StateError(
                f"there is a dataset called {name!r} already; `syftnode data remove` it, or choose another name"
            )
        return existing is not None and (existing.public, existing.digest) == (public, digest)

    if is_there_already():
        return []
    if mock and not public:
        _refuse_others_rows(state, mock)
    rows = Fingerprint.of(table) if not public or accounts.any_records(state) else None
    min_cell = 1 if public else min_cell
    table, mock, shown = schema.renumber_and_publish(table, mock, min_cell)
    about = {**contents, **shown.about, "description": description, "tags": sorted(set(tags))}
    with contextlib.ExitStack() as stack:
        files = _save(state, stack, table), mock and _save(state, stack, mock)
        with state.transaction() as db:
            is_there_already()
            others = accounts.related(state, name, digest, rows)
            policy = _inherited(policy or Policy(), others, public, lift)
            record = None if public else accounts.add(state, name, digest, rows, [] if fresh_budget else others)
            row = name, public, transient, digest, json.dumps(about), *files, _stored(policy, public), record
            db.execute(f"REPLACE INTO datasets VALUES ({'?, ' * len(row)}?)", (*row, json.dumps(shown.rare_labels)))
            facts = {"dataset": name, "public": public, "rows": len(table.data), **policy._asdict()}
            audit.record(state, OWNER.name, "add dataset", **facts)
            jobs.mark_stale(state)
            if record:
                accounts.store_rules(state, record, policy.require, policy.paused)
                accounts.lift_from_removed(state, record, {*lift} - {*policy.require}, unpause=False)
            if fresh_budget:
                refill_budget(state, name)
    accounts.forget_unneeded(state)
    return [other.name for other in others if other.is_hosted and other.name != name]


def get(state: StateFolder, name: str) -> Hosted:
    if dataset := hosted(state).get(name):
        return dataset
    raise StateError(f"there is no dataset called {name!r}; `syftnode data list` shows them")


@even_on_a_full_disk
def set_policy(state: StateFolder, /, name: str, actor: str = OWNER.name, **changes: Any) -> None:
    with state.transaction() as db:
        dataset = get(state, name)
        policy = dataset.policy._replace(**changes)
        db.execute("UPDATE datasets SET policy = ? WHERE name = ?", (_stored(policy, dataset.public), name))
        if dataset.record:
            accounts.store_rules(state, dataset.record, policy.require, policy.paused)
        audit.record(state, actor, "set policy", dataset=name, **policy._asdict())


@even_on_a_full_disk
def change_policy(
    state: StateFolder, /, name: str, require: Collection[str], lift: Collection[str], **changes: Any
) -> Policy:
    """The owner's change, which ends a pause. It lifts only the rules in `lift`. Returns the earlier policy."""
    with state.transaction():
        dataset = get(state, name)
        before = dataset.policy
        if dataset.record:
            accounts.lift_from_removed(state, dataset.record, {*lift} - {*require}, unpause=before.paused)
        rules = {*before.require} - {*lift} | {*require}
        set_policy(state, name, require=tuple(sorted(rules)), paused=False, **changes)
    return before


def refill_budget(state: StateFolder, name: str) -> None:
    with state.transaction():
        record = get(state, name).record
        if record is None:
            raise StateError("a public dataset has no budget to start afresh")
        accounts.start_afresh(state, record)
        audit.record(state, OWNER.name, "start budget afresh", dataset=name)


def _stored(policy: Policy, public: bool) -> str:
    if public and policy != Policy():
        raise StateError("a public dataset can be read whole, so a budget or a requirement would protect nothing")
    Cost(policy.epsilon or 0, policy.delta)
    return json.dumps(policy._asdict())


@even_on_a_full_disk
def remove(state: StateFolder, name: str) -> None:
    with state.transaction() as db:
        db.execute("DELETE FROM datasets WHERE name = ?", (get(state, name).name,))
        audit.record(state, OWNER.name, "remove dataset", dataset=name)
        jobs.mark_stale(state)
    state.sweep()
    accounts.forget_unneeded(state)
