"""The node's datasets. A change names the stamp that its owner was shown, and fails if that is out of date."""

import dataclasses
from typing import Any, NamedTuple

import msgspec

from syftnode.datasets.options import ReadOptions
from syftnode.node.console import listings
from syftnode.node.console.handlers import Caller, handler
from syftnode.node.state import StateFolder, budgets, datasets, hosting, restored
from syftnode.node.state.dataset_wording import Wording
from syftnode.node.state.folder import even_on_a_full_disk
from syftnode.node.uploads.orders import check_rules, parsed
from syftnode.protocol.errors import StateError

_CHARGES = 200


class ListHosted(NamedTuple):
    pass


class ShowHosted(NamedTuple):
    name: str


class SetPolicy(NamedTuple):
    name: str
    stamp: str
    changes: str  # a PolicyChanges, as JSON


class RemoveHosted(NamedTuple):
    name: str
    stamp: str


class ConfirmHosted(NamedTuple):
    name: str
    stamp: str


class PolicyChanges(msgspec.Struct, forbid_unknown_fields=True):
    """What it does not name stays as it is."""

    epsilon: float | msgspec.UnsetType = msgspec.UNSET
    delta: float | msgspec.UnsetType = msgspec.UNSET
    users: tuple[str, ...] | msgspec.UnsetType | None = msgspec.UNSET
    require: frozenset[str] = frozenset()
    lift: frozenset[str] = frozenset()
    fresh_budget: bool = False
    unpause: bool = False
    no_id: bool = False

    def __post_init__(self) -> None:
        check_rules(*self.require, *self.lift)


@handler(for_stewards=True)
def hosted(caller: Caller, _: ListHosted) -> list[dict[str, Any]]:
    return budgets.datasets_listed(caller.state)


def _kept_options(dataset: datasets.Hosted) -> dict[str, Any]:
    """What an upload of its next version starts with. The others are for a source on the node's machine."""
    kept = dataset.origin.options or ReadOptions(
        target=tuple(dataset.about["targets"] * bool(dataset.about["columns"]))
    )
    own = dataclasses.replace(kept, masks=None, withheld=())
    return {name: value for name, value in dataclasses.asdict(own).items() if value}


@handler(for_stewards=True)
def show(caller: Caller, asked: ShowHosted) -> dict[str, Any]:
    state = caller.state
    # It is read before what it vouches for, so a change in between makes it out of date.
    if (dataset := datasets.hosted(state).get(asked.name)) is None:
        raise StateError(f"there is no dataset called {asked.name[:80]!r}")
    listed = next((each for each in budgets.datasets_listed(state) if each["name"] == asked.name), None)
    if listed is None:
        raise StateError(f"the dataset {asked.name!r} was removed just now")
    return listed | {
        "stamp": dataset.stamp,
        "targets": dataset.about["targets"],
        "min_cell": dataset.origin.min_cell,
        "repeating": dataset.origin.repeating,
        "options": _kept_options(dataset),
        "sharing": [each.name for each in budgets.sharing(state, dataset) if each.name != dataset.name],
        "spending": budgets.spending(state, dataset, _CHARGES),
        "open_requests": [
            {
                "id": job.id,
                "user": job.user_name,
                "kind": listings.kind_of(job.kind.name, None),
                "reason": job.reason[:200],
            }
            for job in hosting.going_stale(state, dataset.name)
        ],
    }


@even_on_a_full_disk
def _change(state: StateFolder, name: str, stamp: str, wanted: PolicyChanges) -> list[str]:
    if both := wanted.require & wanted.lift:
        raise StateError(f"{min(both)} is both required and lifted; give only one of the two")
    given = {
        part: value for part in ("epsilon", "delta", "users") if (value := getattr(wanted, part)) is not msgspec.UNSET
    }
    with state.transaction():
        datasets.as_seen(state, name, stamp)
        if wanted.no_id:
            datasets.count_rows_as_people(state, name)
        before = datasets.change_policy(state, name, wanted.require, wanted.lift, wanted.unpause, **given)
        if wanted.fresh_budget:
            datasets.refill_budget(state, name)
    return Wording(state, with_flags=False).policy_changed(name, before)


@handler(for_stewards=False)
def set_policy(caller: Caller, asked: SetPolicy) -> list[str]:
    return _change(caller.state, asked.name, asked.stamp, parsed(asked.changes, PolicyChanges))


@handler(for_stewards=False)
def remove(caller: Caller, asked: RemoveHosted) -> None:
    datasets.remove(caller.state, asked.name, asked.stamp)


@handler(for_stewards=False)
def confirm(caller: Caller, asked: ConfirmHosted) -> None:
    with caller.state.transaction():
        datasets.as_seen(caller.state, asked.name, asked.stamp)
        restored.confirm(caller.state, [asked.name])
