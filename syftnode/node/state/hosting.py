"""Adds a dataset, or a new version of one. Its rows are copied into the state folder, in a form that can be mapped."""

import contextlib
import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec

from syftnode.datasets.contents import Contents
from syftnode.datasets.digests import digests_of
from syftnode.datasets.fingerprints import Fingerprint
from syftnode.datasets.publishing import layouts
from syftnode.node.state import accounts, audit, dataset_files, jobs
from syftnode.node.state.dataset_files import Written
from syftnode.node.state.datasets import (
    Hosted,
    Policy,
    check_unit,
    get,
    hosted,
    list_of_users,
    refill_budget,
    set_origin,
    stored_policy,
)
from syftnode.node.state.folder import StateFolder
from syftnode.node.state.names import check_name
from syftnode.node.state.origins import Origin
from syftnode.node.state.users import OWNER
from syftnode.privacy.rules import RULES
from syftnode.protocol.errors import DatasetError, StateError


def check_tokens_asked(state: StateFolder, public: bool) -> None:
    """For a process other than the node's, before it adds a dataset."""
    if not public and state.setting("no_auth") == "yes" and not state.claim():
        raise StateError(
            "the running node asks for no token, so it cannot hold private data; restart it without --no-auth"
        )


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


def is_same(dataset: Hosted, contents: Contents, min_cell: int) -> bool:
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
    known = {each.number for each in accounts.with_same_rows(state, dataset.record)} if dataset.record else set()
    keeps_users = all_users or (public and dataset.number > 1)
    policy = _inherited(
        dataset.policy, [each for each in others if each.number not in known], public, lift, keeps_users
    )
    if policy.users != dataset.policy.users:  # Somebody on an inherited list may have been invited since.
        policy = policy._replace(users=list_of_users(state, policy.users))
    check_unit(name, policy, dataset.origin, is_read=True)
    record = None if public else accounts.add(state, name, digest, written.fingerprint, [] if fresh_budget else others)
    row = dataset._asdict() | {
        "digest": digest,
        "checksum": checksum,
        "file": written.file,
        "record": record,
        "about": json.dumps(written.published.about | {fact: dataset.about[fact] for fact in ("description", "tags")}),
        "rare_labels": json.dumps(written.published.rare_labels),
        "policy": stored_policy(policy, public),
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
            accounts.lift_from_removed(state, record, {*lift} - {*policy.require}, unpause=False)
        if all_users:
            accounts.lift_users(state, others)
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
    policy = policy._replace(users=list_of_users(state, policy.users))
    stored_policy(policy, public)
    check_unit(name, policy, origin, is_read=True)
    min_cell = 1 if public else origin.min_cell

    def existing() -> Hosted | None:
        found = hosted(state).get(name)
        if found and not (found.transient and transient):
            raise StateError(
                f"there is a dataset called {name!r} already; use `syftnode data update` for a new version of it, or "
                "choose another name"
            )
        return found

    if (found := existing()) and found.public == public and is_same(found, contents, min_cell):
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


def going_stale(state: StateFolder, name: str) -> list[jobs.Job]:
    """The open requests that a new version would make stale. A study outlasts a version."""
    open_jobs = jobs.select(state, f"status IN {jobs.OPEN}")
    return [job for job in open_jobs if name in job.review.datasets and not job.kind.standing]


class Updated(NamedTuple):
    overlaps: list[str]
    stale: list[str]  # the requests
    mock_problem: str | None  # why the owner's earlier mock is no longer used


def update(
    state: StateFolder, before: Hosted, contents: Contents, origin: Origin, mock: Contents | None
) -> Updated | None:
    """A new version, with the present rules, users and spent budget. None if nothing would change."""
    name, public, min_cell = before.name, before.public, 1 if before.public else origin.min_cell
    check_unit(name, before.policy, origin, is_read=True)
    if not mock and is_same(before, contents, min_cell):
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
