"""Hosted datasets. Each is copied into the state folder once, in a form that every worker can map."""

import contextlib
import hashlib
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from syftnode.node.readers import Table
from syftnode.node.state import audit
from syftnode.node.state.folder import State, even_on_a_full_disk
from syftnode.node.state.users import OWNER, check_name
from syftnode.protocol.errors import DatasetError, StateError
from syftnode.training.privacy.accounting import Cost
from syftnode.worker import parcels


class Policy(NamedTuple):
    """What may be released of a private dataset without approval, and what its training jobs must use."""

    epsilon: float | None = None
    delta: float = 1e-4  # ten runs at the usual 1e-5
    require: tuple[str, ...] = ()  # of "dp" and "secure"
    paused: bool = False  # a job on the budget has crashed, so until the owner has looked, all need approval


class Hosted(NamedTuple):
    name: str
    public: bool
    transient: bool
    digest: str
    about: dict[str, Any]
    file: str
    mock_file: str | None
    policy: Policy


def hosted(state: State) -> dict[str, Hosted]:
    def read(row: Any) -> Hosted:
        policy = json.loads(row["policy"])
        flags = {flag: bool(row[flag]) for flag in ("public", "transient")}
        parsed = {
            "about": json.loads(row["about"]),
            "policy": Policy(**{**policy, "require": tuple(policy["require"])}),
        }
        return Hosted(**{**row, **flags, **parsed})

    return {row["name"]: read(row) for row in state.rows("SELECT * FROM datasets ORDER BY name")}


def _arrays(table: Table) -> dict[str, np.ndarray]:
    return {"data": table.data} if table.targets is None else {"data": table.data, "targets": table.targets}


def _bytes(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _save(state: State, stack: contextlib.ExitStack, table: Table) -> str:
    arrays = _arrays(table)
    parts = {"data": _bytes(table.data), "padding": memoryview(bytes(-table.data.nbytes % parcels.ALIGNMENT))}
    if table.targets is not None:
        parts["targets"] = _bytes(table.targets)
    typed = {name: (parcels.DTYPES[array.dtype.name], array.shape) for name, array in arrays.items()}
    path = stack.enter_context(state.adding_file(".safetensors"))
    with state.writing(path) as draft, draft.open("wb") as file:
        file.writelines([parcels.header({name: len(part) for name, part in parts.items()}, typed), *parts.values()])
    return path.name


def add(
    state: State,
    name: str,
    table: Table,
    *,
    public: bool,
    transient: bool = False,
    mock: Table | None = None,
    description: str | None = None,
    tags: Sequence[str] = (),
    policy: Policy | None = None,
) -> None:
    check_name(name, "dataset")
    arrays = _arrays(table)
    for array in arrays.values():
        if array.dtype.name not in parcels.DTYPES:
            raise DatasetError(
                f"{array.dtype.name} cannot be hosted; save the array as one of {', '.join(parcels.DTYPES)}"
            )
    shapes = {part: {"dtype": array.dtype.name, "shape": list(array.shape)} for part, array in arrays.items()}
    contents = {"columns": list(table.columns), "classes": list(table.classes), "tensors": shapes}
    digest = hashlib.sha256(json.dumps(contents).encode())
    for array in arrays.values():
        digest.update(_bytes(array))
    about = {**contents, "description": description, "tags": sorted(set(tags))}

    def is_there_already() -> bool:
        existing = hosted(state).get(name)
        if existing and not (existing.transient and transient):
            raise StateError(
                f"there is a dataset called {name!r} already; `syftnode data remove` it, or choose another name"
            )
        return existing is not None and existing[1:5] == (public, True, digest.hexdigest(), about)

    if is_there_already():
        return
    with contextlib.ExitStack() as stack:
        files = _save(state, stack, table), mock and _save(state, stack, mock)
        with state.transaction() as db:
            is_there_already()
            row = (
                name,
                public,
                transient,
                digest.hexdigest(),
                json.dumps(about),
                *files,
                _stored(policy or Policy(), public),
            )
            db.execute("INSERT OR REPLACE INTO datasets VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
            audit.record(
                state,
                OWNER.name,
                "add dataset",
                dataset=name,
                public=public,
                rows=len(table.data),
                **(policy or Policy())._asdict(),
            )


@even_on_a_full_disk
def set_policy(state: State, /, name: str, actor: str = OWNER.name, **changes: Any) -> None:
    with state.transaction() as db:
        dataset = hosted(state).get(name)
        if dataset is None:
            raise _unknown(name)
        policy = dataset.policy._replace(**changes)
        db.execute("UPDATE datasets SET policy = ? WHERE name = ?", (_stored(policy, dataset.public), name))
        audit.record(state, actor, "set policy", dataset=name, **policy._asdict())


def _stored(policy: Policy, public: bool) -> str:
    if public and policy != Policy():
        raise StateError("a public dataset can be read whole, so a budget or a requirement would protect nothing")
    Cost(policy.epsilon or 0, policy.delta)
    return json.dumps(policy._asdict())


def _unknown(name: str) -> StateError:
    return StateError(f"there is no dataset called {name!r}; `syftnode data list` shows them")


@even_on_a_full_disk
def remove(state: State, name: str) -> None:
    with state.transaction() as db:
        if not db.execute("DELETE FROM datasets WHERE name = ?", (name,)).rowcount:
            raise _unknown(name)
        audit.record(state, OWNER.name, "remove dataset", dataset=name)
    state.sweep()
