"""Hosted datasets. Each is copied into the state folder once, in a form that every worker can map."""

import contextlib
import json
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import msgspec

from syftnode.datasets.contents import Contents
from syftnode.datasets.digests import digests_of
from syftnode.datasets.fingerprints import Fingerprint
from syftnode.datasets.publishing import layouts
from syftnode.node.state import accounts, audit, dataset_files, jobs
from syftnode.node.state.dataset_files import Written
from syftnode.node.state.folder import StateFolder, even_on_a_full_disk
from syftnode.node.state.origins import Origin
from syftnode.node.state.users import OWNER, check_name
from syftnode.privacy.accounting import Cost
from syftnode.privacy.rules import RULES
from syftnode.protocol.errors import DatasetError, StateError


class Policy(NamedTuple):
    """Who sees a dataset, what may be released of it without approval, and what its training jobs must use."""

    epsilon: float | None = None
    delta: float = 1e-4
    require: tuple[str, ...] = ()  # of `RULES`
    paused: bool = False  # a job on the budget has crashed, so until the owner has looked, all need approval
    users: tuple[str, ...] | None = None  # who alone can see it, beside the owner

    def admits(self, user: str) -> bool:
        return self.users is None or user in self.users or user == OWNER.name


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
    number: int  # of this version
    checksum: str
    origin: Origin


def hosted(state: StateFolder) -> dict[str, Hosted]:
    def read(row: Any) -> Hosted:
        flags = {flag: bool(row[flag]) for flag in ("public", "transient")}
        parsed = {name: json.loads(row[name]) for name in ("about", "rare_labels")}
        policy = Policy(**{k: tuple(v) if type(v) is list else v for k, v in json.loads(row["policy"]).items()})  # type: ignore[arg-type]
        return Hosted(
            **{**row, **flags, **parsed, "policy": policy, "origin": msgspec.json.decode(row["origin"], type=Origin)}
        )

    query = (
        "SELECT datasets.*, account FROM datasets LEFT JOIN records ON records.number = record ORDER BY datasets.name"
    )
    return {row["name"]: read(row) for row in state.rows(query)}


def _refuse_others_rows(state: StateFolder, mock: Contents) -> None:
    for other in accounts.related(state, "", "", Fingerprint.of(mock), if_in_doubt=False):
        raise DatasetError(
            f"the mock has rows of the private dataset {other.name!r}, and a mock is public; make some up"
        )


def _inherited(
    policy: Policy, others: Sequence[accounts.Record], public: bool, lift: Collection[str], keeps_users: bool
) -> Policy:
    """With the rules of the datasets that have had its name or its rows. Its own list of users overrides theirs."""
    lists = [set(other.users) for other in others if other.users is not None]
    if lists and policy.users is None and not keeps_users:
        policy = policy._replace(users=tuple(sorted(set.intersection(*lists))))
    rules = {rule: other.name for other in others for rule in other.require if rule not in lift}
    if not public:
        require = tuple(sorted({*policy.require, *rules}))
        return policy._replace(require=require, paused=policy.paused or any(other.paused for other in others))
    for rule, other in rules.items():
        raise StateError(
            f"this has the name or rows of the private dataset {other!r}, for which you required {RULES[rule]}; "
            f"to make it public all the same, use `syftnode data add --public --lift {rule}`"
        )
    return policy


def _check_unit(name: str, policy: Policy, origin: Origin, is_read: bool) -> None:
    """A budget that counted rows would protect a person with fifty of them fifty times less."""
    if policy.epsilon is not None and (column := origin.repeating):
        command = "give" if is_read else f"run `syftnode data update {name} SOURCE` with"
        raise StateError(
            f"several rows have the same {column!r}, or none, so people seem to have several rows, and a budget must "
            f"know whom it protects; {command} --id and the column that names the person, or give --no-id if each "
            "row is another person"
        )


def _is_same(dataset: Hosted, contents: Contents, min_cell: int) -> bool:
    if dataset.about["tensors"] != layouts(contents):
        return False
    return dataset.checksum == digests_of(contents, min_cell).of_all


def _write_mock(state: StateFolder, stack: contextlib.ExitStack, mock: Contents, real: Written, public: bool) -> str:
    file = dataset_files.write_mock(state, stack, mock, real)
    if not public:
        _refuse_others_rows(state, mock)
    return file


def _store(
    state: StateFolder, dataset: Hosted, written: Written, lift: Collection[str], fresh_budget: bool, all_users: bool
) -> list[str]:
    """Call it in a transaction. `dataset` says all that `written` does not."""
    name, public, (digest, checksum) = dataset.name, dataset.public, written.digests
    others = accounts.related(state, name, digest, written.fingerprint)
    # A new version keeps its rules. From others it takes over only what those that it newly overlaps have.
    known = {each.number for each in accounts.sharing_with(state, dataset.record)} if dataset.record else set()
    keeps_users = all_users or (public and dataset.number > 1)
    policy = _inherited(
        dataset.policy, [each for each in others if each.number not in known], public, lift, keeps_users
    )
    _check_unit(name, policy, dataset.origin, is_read=True)
    record = None if public else accounts.add(state, name, digest, written.fingerprint, [] if fresh_budget else others)
    row = dataset._asdict() | {
        "digest": digest,
        "checksum": checksum,
        "file": written.file,
        "record": record,
        "about": json.dumps(written.published.about | {fact: dataset.about[fact] for fact in ("description", "tags")}),
        "rare_labels": json.dumps(written.published.rare_labels),
        "policy": _stored(policy, public),
        "origin": msgspec.json.encode(dataset.origin).decode(),
    }
    del row["account"]
    with state.transaction() as db:
        db.execute(f"REPLACE INTO datasets ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", [*row.values()])
        facts = {"dataset": name, "public": public, "rows": written.contents.rows, **policy._asdict()}
        is_first = dataset.number == 1
        audit.record(state, OWNER.name, f"{'add' if is_first else 'update'} dataset", **facts, version=dataset.number)
        jobs.mark_stale(state)
        if record:
            accounts.store_rules(state, record, policy.require, policy.paused, policy.users)
            accounts.lift_from_removed(state, record, {*lift} - {*policy.require}, unpause=False, all_users=False)
        for other in others if all_users else ():
            if not other.is_hosted:
                accounts.lift_users(state, other.number)
        if fresh_budget:
            refill_budget(state, name)
    return [other.name for other in others if other.is_hosted and other.name != name]


def add(
    state: StateFolder,
    name: str,
    contents: Contents,
    *,
    public: bool,
    transient: bool = False,
    mock: Contents | None = None,
    description: str | None = None,
    tags: Sequence[str] = (),
    policy: Policy = Policy(),  # noqa: B008
    origin: Origin = Origin(),  # noqa: B008
    lift: Collection[str] = (),
    fresh_budget: bool = False,
    all_users: bool = False,
) -> list[str]:
    """It takes over the charges and the rules of every private dataset that has had its name or some of its rows.

    Returns the names of those that are hosted now.
    """
    check_name(name, "dataset")
    _stored(policy, public)
    _check_unit(name, policy, origin, is_read=True)
    min_cell = 1 if public else origin.min_cell

    def existing() -> Hosted | None:
        found = hosted(state).get(name)
        if found and not (found.transient and transient):
            raise StateError(
                f"there is a dataset called {name!r} already; use `syftnode data update` for a new version of it, or "
                "choose another name"
            )
        return found

    if (found := existing()) and found.public == public and _is_same(found, contents, min_cell):
        return []
    with contextlib.ExitStack() as stack:
        written = dataset_files.write(state, stack, contents, min_cell, not public or accounts.any_records(state))
        mock_file = _write_mock(state, stack, mock, written, public) if mock else None
        about = {"description": description, "tags": sorted(set(tags))}
        dataset = Hosted(name, public, transient, "", about, "", mock_file, policy, None, {}, None, 1, "", origin)
        with state.transaction():
            existing()
            overlaps = _store(state, dataset, written, lift, fresh_budget, all_users)
    accounts.forget_unneeded(state)
    return overlaps


class Updated(NamedTuple):
    overlaps: list[str]
    stale: list[str]  # the requests
    mock_problem: str | None  # why the owner's earlier mock is no longer used


def update(
    state: StateFolder, before: Hosted, contents: Contents, origin: Origin, mock: Contents | None
) -> Updated | None:
    """A new version, with the present rules, users and spent budget. None if nothing would change."""
    name, public, min_cell = before.name, before.public, 1 if before.public else origin.min_cell
    _check_unit(name, before.policy, origin, is_read=True)
    if not mock and _is_same(before, contents, min_cell):
        set_origin(state, name, origin)
        return None
    with contextlib.ExitStack() as stack:
        written = dataset_files.write(state, stack, contents, min_cell, not public or accounts.any_records(state))
        mock_file, mock_problem = _write_mock(state, stack, mock, written, public) if mock else None, None
        if before.mock_file and not mock:
            try:
                earlier = dataset_files.read(state, before.mock_file, before.about)
                mock_file = dataset_files.write_mock(state, stack, earlier, written)
            except DatasetError as error:
                mock_problem = str(error)
        with state.transaction():
            present, were_open = get(state, name), jobs.with_status(state, *jobs.OPEN)
            if present.file != before.file:
                raise StateError(f"the dataset {name!r} was changed meanwhile; run this again")
            dataset = present._replace(mock_file=mock_file, number=present.number + 1, origin=origin)
            overlaps = _store(state, dataset, written, (), fresh_budget=False, all_users=False)
            stale = [job for job in were_open if jobs.get(state, job).status == "stale"]
    accounts.forget_unneeded(state)
    return Updated(overlaps, stale, mock_problem)


def set_origin(state: StateFolder, name: str, origin: Origin) -> None:
    with state.transaction() as db:
        if origin != (before := get(state, name).origin):
            db.execute("UPDATE datasets SET origin = ? WHERE name = ?", (msgspec.json.encode(origin).decode(), name))
            if before.repeating and not origin.repeating:
                audit.record(state, OWNER.name, "count each row as a person", dataset=name)


def get(state: StateFolder, name: str) -> Hosted:
    if dataset := hosted(state).get(name):
        return dataset
    raise StateError(f"there is no dataset called {name!r}; `syftnode data list` shows them")


@even_on_a_full_disk
def set_policy(state: StateFolder, /, name: str, actor: str = OWNER.name, **changes: Any) -> None:
    with state.transaction() as db:
        dataset = get(state, name)
        policy = dataset.policy._replace(**changes)
        if "epsilon" in changes:
            _check_unit(name, policy, dataset.origin, is_read=False)
        db.execute("UPDATE datasets SET policy = ? WHERE name = ?", (_stored(policy, dataset.public), name))
        if dataset.record:
            accounts.store_rules(state, dataset.record, policy.require, policy.paused, policy.users)
        audit.record(state, actor, "set policy", dataset=name, **policy._asdict())
        if "users" in changes:
            jobs.stop_unadmitted(state, name, policy.admits, actor)


@even_on_a_full_disk
def change_policy(
    state: StateFolder, /, name: str, require: Collection[str], lift: Collection[str], **changes: Any
) -> Policy:
    """The owner's change, which ends a pause. It lifts only the rules in `lift`. Returns the earlier policy."""
    with state.transaction():
        dataset = get(state, name)
        before = dataset.policy
        if dataset.record:
            accounts.lift_from_removed(
                state, dataset.record, {*lift} - {*require}, before.paused, changes.get("users", ()) is None
            )
        rules = {*before.require} - {*lift} | {*require}
        set_policy(state, name, require=tuple(sorted(rules)), paused=False, **changes)
    return before


def strike_user(state: StateFolder, user: str) -> None:
    """Take a revoked name off every list, since whoever is invited under it later is somebody else."""
    with state.transaction():
        for name, dataset in hosted(state).items():
            if user in (users := dataset.policy.users or ()):
                set_policy(state, name, users=tuple(each for each in users if each != user))
        accounts.strike_user(state, user)


def refill_budget(state: StateFolder, name: str) -> None:
    with state.transaction():
        record = get(state, name).record
        if record is None:
            raise StateError("a public dataset has no budget to start afresh")
        accounts.start_afresh(state, record)
        audit.record(state, OWNER.name, "start budget afresh", dataset=name)


def _stored(policy: Policy, public: bool) -> str:
    if public and policy != Policy(users=policy.users):
        raise StateError("a public dataset can be read whole, so a budget or a requirement would protect nothing")
    Cost(policy.epsilon or 0, policy.delta)
    for user in policy.users or ():
        check_name(user, "user")
    return json.dumps(policy._asdict())


@even_on_a_full_disk
def remove(state: StateFolder, name: str) -> None:
    with state.transaction() as db:
        dataset = get(state, name)
        if dataset.public and dataset.policy.users is not None:  # It has had no record to outlast it.
            record = accounts.add(
                state, name, dataset.digest, None, accounts.related(state, name, dataset.digest, None)
            )
            accounts.store_rules(state, record, (), False, dataset.policy.users)
        db.execute("DELETE FROM datasets WHERE name = ?", (name,))
        audit.record(state, OWNER.name, "remove dataset", dataset=name)
        jobs.mark_stale(state)
    state.sweep()
    accounts.forget_unneeded(state)
