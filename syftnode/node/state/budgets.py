"""Privacy budgets. A charge is stored for good before anything that it pays for is computed.

Charges go to the dataset's account, which `accounts.py` describes. A job reserves all its rounds when it is filed, so
that a run starts only if every site can finish it, and pays for each round as it begins.
"""

import json
from dataclasses import asdict
from fractions import Fraction
from typing import Any

from syftnode.datasets.labels import Labels
from syftnode.node.state import audit, requests, restored
from syftnode.node.state.datasets import Hosted, hosted
from syftnode.node.state.folder import StateFolder
from syftnode.node.state.requests import Job
from syftnode.node.state.users import User
from syftnode.privacy import privacy_filter
from syftnode.privacy.accounting import Cost
from syftnode.privacy.privacy_filter import Charge, Shares
from syftnode.protocol.errors import BudgetError, ObjectNotFoundError


def _total(dataset: Hosted) -> Cost:
    if dataset.policy.epsilon is None:
        raise BudgetError(
            f"the dataset {dataset.name!r} has no privacy budget; use request(), or ask its owner to give it --epsilon"
        )
    return Cost(dataset.policy.epsilon, dataset.policy.delta)


def sharing(state: StateFolder, dataset: Hosted) -> list[Hosted]:
    """The hosted datasets with its account, itself among them."""
    return [each for each in hosted(state).values() if each.account == dataset.account and not each.public]


def is_payable(request: Job, dataset: Hosted) -> bool:
    """A job that began before rounds had their own price has paid for all of them."""
    is_prepaid = request.rounds_used and "renyi" not in request.review
    return bool(request.review["job"]["dp"]) and dataset.policy.epsilon is not None and not is_prepaid


def _job_charge(request: Job, rounds_charged: int) -> Charge:
    job, renyi = request.review["job"], request.review.get("renyi")
    return Charge(job["dp"]["epsilon"], job["dp"]["delta"], job["rounds"], rounds_charged, renyi and dict(renyi))


def _paid(state: StateFolder, dataset: Hosted) -> dict[str | int, Charge]:
    """In order, each under its job's id or its own number."""
    query = "SELECT ifnull(job, rowid), epsilon, delta, rounds, rounds_charged, renyi FROM charges WHERE account = ?"
    charges: dict[str | int, Charge] = {}
    for key, epsilon, delta, rounds, charged, renyi in state.rows(f"{query} ORDER BY rowid", dataset.account):
        charged += charges[key].rounds_charged if key in charges else 0  # if two accounts have become one
        charges[key] = Charge(epsilon, delta, rounds, charged, renyi and dict(json.loads(renyi)))
    return charges


def _reserving(state: StateFolder, dataset: Hosted) -> list[Job]:
    files = {each.file: each for each in sharing(state, dataset)}
    held = state.rows("SELECT id FROM requests WHERE status IN ('pending', 'active') AND reserved ORDER BY rowid")
    return [
        request
        for request in (requests.get(state, job_id) for (job_id,) in held)
        for reading in request.review["datasets"].values()
        if reading["version"] in files and is_payable(request, files[reading["version"]])
    ]


def _committed(state: StateFolder, dataset: Hosted) -> list[Charge]:
    """What is paid, and what is reserved."""
    charges = _paid(state, dataset)
    for request in _reserving(state, dataset):
        paid = charges[request.id].rounds_charged if request.id in charges else 0
        charges[request.id] = _job_charge(request, paid + request.review["job"]["rounds"] - request.rounds_used)
    return list(charges.values())


def _shares(state: StateFolder, dataset: Hosted) -> Shares | None:
    row = state.row("SELECT shares FROM filters WHERE account = ?", dataset.account)
    return {order: Fraction(share) for order, share in json.loads(row[0])} if row else None


def _left(state: StateFolder, dataset: Hosted, charges: list[Charge]) -> float:
    return privacy_filter.epsilon_left(_total(dataset), charges, _shares(state, dataset))


def remaining(state: StateFolder, dataset: Hosted) -> Cost | None:
    """Less what is reserved."""
    if dataset.policy.epsilon is None:
        return None
    charges = _committed(state, dataset)
    return Cost(max(_left(state, dataset, charges), 0.0), privacy_filter.delta_left(_total(dataset), charges))


def has_charges(state: StateFolder, dataset: Hosted) -> bool:
    return bool(state.row("SELECT 1 FROM charges WHERE account = ? LIMIT 1", dataset.account))


def datasets_listed(state: StateFolder) -> list[dict[str, Any]]:
    """What the owner is shown of each dataset, with what is left of its budget."""
    unconfirmed = restored.waiting(state)
    return [
        {
            "name": dataset.name,
            "public": dataset.public,
            "rows": dataset.about["tensors"]["data"]["shape"][0],
            "shape": dataset.about["tensors"]["data"]["shape"],
            "mock": bool(dataset.mock_file),
            **{fact: dataset.about[fact] for fact in ("columns", "classes", "tags")},
            "labels": (labels := Labels.from_value(dataset.about["labels"])) and labels.values,
            "rare_labels": dataset.rare_labels,
            "epsilon": dataset.policy.epsilon,
            "epsilon_left": (left := remaining(state, dataset)) and left.epsilon,
            "delta": left and dataset.policy.delta,
            "delta_left": left and left.delta,
            "unconfirmed": dataset.name in unconfirmed,
            "paused": dataset.policy.paused,
            "require": list(dataset.policy.require),
            "description": dataset.about["description"] or "",
        }
        for dataset in hosted(state).values()
    ]


def _refusal(state: StateFolder, user: User, dataset: Hosted, cost: Cost) -> BudgetError:
    left = remaining(state, dataset)
    assert left is not None
    why = f"the dataset has {left.epsilon:g} and {left.delta:g} left"
    if cost.epsilon <= left.epsilon and cost.delta <= left.delta:
        why += ", and a job with so little noise in each step takes more than its epsilon of that"
    reserving = _reserving(state, dataset)
    own = [request.id for request in reserving if request.user == user.number]
    if own:
        way_out = f"your open job {own[0]} has some reserved, which node.requests[{own[0]!r}].withdraw() gives back"
    elif reserving:
        way_out = "other users' jobs have some reserved, so try again when they have ended, or ask for less"
    else:
        way_out = "ask for less, or ask the owner for more budget"
    return BudgetError(f"this needs epsilon {cost.epsilon:g} and delta {cost.delta:g}, but {why}; {way_out}")


def charge_query(state: StateFolder, user: User, dataset: Hosted, cost: Cost) -> None:
    with state.transaction() as db:
        current = hosted(state).get(dataset.name)
        if current is None or current.file != dataset.file:
            raise ObjectNotFoundError(f"the dataset {dataset.name!r} has changed or gone; open it again")
        row = current.digest, cost.epsilon, current.account or 0
        added = db.execute("INSERT INTO charges (digest, epsilon, delta, account) VALUES (?, ?, 0, ?)", row).lastrowid
        if _left(state, current, _committed(state, current)) < 0:
            db.execute("DELETE FROM charges WHERE rowid = ?", (added,))
            raise _refusal(state, user, current, cost)
        _log(state, user, current, cost, "a query")


def _log(state: StateFolder, user: User, dataset: Hosted, cost: Cost, purpose: str) -> None:
    audit.record(state, user.name, "spend budget", dataset=dataset.name, **asdict(cost), on=purpose)


def reserve(state: StateFolder, user: User, dataset: Hosted, request: Job) -> None:
    """Set budget aside for the job's remaining rounds, or find that it is still there. Raises if it is not."""
    with state.transaction() as db:
        is_first = not request.reserved and not any(each.rounds for each in _committed(state, dataset))
        db.execute("UPDATE requests SET reserved = 1 WHERE id = ? AND NOT reserved", (request.id,))
        charges = _committed(state, dataset)
        if is_first or _shares(state, dataset) is None:
            shares = privacy_filter.choose_shares(_total(dataset), charges)
            stored = json.dumps([(order, str(share)) for order, share in shares.items()])
            db.execute("REPLACE INTO filters VALUES (?, ?)", (dataset.account, stored))
        if _left(state, dataset, charges) < 0:
            db.execute("UPDATE requests SET reserved = 0 WHERE id = ?", (request.id,))
            raise _refusal(state, user, dataset, Cost(*_job_charge(request, 0)[:2]))


def release(state: StateFolder, job_id: str | None = None) -> None:
    """Give back what is reserved for the job, or for all. One that goes on reserves again."""
    condition = "status IN ('pending', 'active') AND reserved AND ifnull(?, id) = id"
    if state.row(f"SELECT 1 FROM requests WHERE {condition}", job_id):
        with state.transaction() as db:
            db.execute(f"UPDATE requests SET reserved = 0 WHERE {condition}", (job_id,))


def charge_round(state: StateFolder, user: User, dataset: Hosted, request: Job) -> None:
    """Call it in the transaction that counts the round."""
    with state.transaction() as db:
        reserve(state, user, dataset, request)
        charge, own = _job_charge(request, 1), (request.id, dataset.account)
        cost = Cost(*charge[:2])
        latest = "SELECT max(rowid) FROM charges WHERE (job, account) = (?, ?)"
        if not db.execute(
            f"UPDATE charges SET rounds_charged = rounds_charged + 1 WHERE rowid = ({latest})", own
        ).rowcount:
            row = *own, dataset.digest, *charge[:4], charge.renyi and json.dumps(list(charge.renyi.items()))
            columns = "job, account, digest, epsilon, delta, rounds, rounds_charged, renyi"
            db.execute(f"INSERT INTO charges ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
            _log(state, user, dataset, cost, f"job {request.id}")
