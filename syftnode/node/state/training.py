"""Training and evaluation jobs on private data. Each is a request that, once approved, allows so many rounds.

pending -> active -> done. The owner can deny it, and its requester withdraw it, at any time.
"""

from pathlib import Path
from typing import Any

from syftnode.node.state import audit, budgets, datasets, peers, requests
from syftnode.node.state.datasets import Hosted
from syftnode.node.state.folder import StateFolder
from syftnode.node.state.requests import Job
from syftnode.node.state.users import User
from syftnode.protocol.errors import BudgetError, GetNotPermittedError, ObjectNotFoundError, RequestDeniedError


def dataset_of(state: StateFolder, review: dict[str, Any]) -> Hosted:
    """The job's dataset, if it is still the same one and its owner's present rules allow the job."""
    ((name, reading),) = review["datasets"].items()
    dataset, job = datasets.hosted(state).get(name), review["job"]
    if dataset is None or dataset.file != reading["version"]:
        raise ObjectNotFoundError(f"the dataset {name!r} has changed or gone; start the run again")
    sites = len(job["participants"])
    least = 2 * sites // 3 + 1
    for rule, is_met, how in (
        ("dp", job["dp"], "pass dp=sy.DP(...)"),
        ("secure", job["threshold"], "pass secure=True"),
        (
            "two-thirds",
            sites >= 3 and (job["threshold"] or 0) >= least,
            f"pass secure=True, with no sample or min_nodes below {least}" if sites >= 3 else "train on more sites",
        ),
    ):
        if job["trains"] and rule in dataset.policy.require and not is_met:
            raise GetNotPermittedError(f"the owner of {name!r} requires {datasets.RULES[rule]}; {how}")
    return dataset


def _needs_no_owner(state: StateFolder, job: dict[str, Any], dataset: Hosted) -> bool:
    others = {key for name, key in job["participants"].items() if name != job["site"]}
    are_real = set(dataset.policy.require) <= {"dp"} or others <= peers.by_signer(state).keys()
    return are_real and not job["unvetted"] and not dataset.policy.paused


def file(state: StateFolder, user: User, reason: str, program: Path, review: dict[str, Any]) -> str:
    """A job that the budget pays for needs no approval, unless something in it calls for the owner's judgement."""
    with state.transaction():
        dataset = dataset_of(state, review)
        request = requests.get(state, requests.file(state, user, reason, program, review, program.stat().st_size))
        if budgets.is_payable(request, dataset):
            budgets.reserve(state, user, dataset, request)
            if _needs_no_owner(state, review["job"], dataset):
                requests.change(state, request.id, "node", "allow within budget", status="active", by_budget=True)
    return request.id


def take_up(state: StateFolder, user: User, job_id: str) -> Job:
    """The job, with its budget reserved again if its coordinator had left it."""
    request = get(state, user, job_id)
    if request.status in ("pending", "active") and not request.reserved and request.review["job"]["dp"]:
        dataset = dataset_of(state, request.review)
        if budgets.is_payable(request, dataset):
            budgets.reserve(state, user, dataset, request)
    return request


def get(state: StateFolder, user: User, job_id: str) -> Job:
    request = requests.get(state, job_id, user)
    if not request.is_job:
        raise ObjectNotFoundError(f"request {job_id} is not a training job")
    return request


def as_requester_sees(request: Job) -> tuple[Any, ...]:
    job = request.review["job"]
    return (
        request.id,
        request.status,
        job["rounds"] - request.rounds_used,
        job["dp"] and job["dp"]["epsilon"],
        request.note,
    )


def check_active(request: Job) -> None:
    if request.status != "active":
        said = f": {request.note!r}" if request.note else ""
        kind = GetNotPermittedError if request.status in ("pending", "done") else RequestDeniedError
        raise kind(f"job {request.id} is {request.status}{said}, and only an active one runs")


def begin_round(state: StateFolder, user: User, job_id: str, digest: str) -> None:
    """Count a release, and pay for it, before it is computed.

    The round that was last begun may be asked for again, as after a crash: with no noise, and no choice of
    the sites in a sum, it gives the same answer.
    """
    with state.transaction():
        request = get(state, user, job_id)
        check_active(request)
        dataset, job = dataset_of(state, request.review), request.review["job"]
        if request.by_budget and dataset.policy.paused:
            raise GetNotPermittedError(f"training on the budget of {dataset.name!r} is paused; ask its owner")
        if digest == request.last_round and not job["dp"] and job["threshold"] in (None, len(job["participants"])):
            audit.record(state, user.name, "repeat round", request=job_id)
            return
        if request.rounds_used >= job["rounds"]:
            raise GetNotPermittedError(
                f"job {job_id} has had the {job['rounds']} rounds that were approved; file another"
            )
        if request.by_budget and dataset.policy.epsilon is None:
            raise BudgetError(f"the dataset {dataset.name!r} no longer has a privacy budget; ask its owner")
        if budgets.is_payable(request, dataset):
            budgets.charge_round(state, user, dataset, request)
        requests.change(state, job_id, user.name, "begin round", rounds_used=request.rounds_used + 1, last_round=digest)


def fail_round(state: StateFolder, job_id: str, error: str, may_depend_on_a_row: bool) -> None:
    """A failure that the noise does not cover tells the requester one bit, so it must not be repeatable."""
    with state.transaction():
        request = requests.get(state, job_id)
        ends = may_depend_on_a_row and bool(request.review["job"]["dp"]) and request.status == "active"
        requests.change(state, job_id, "node", "fail round", error=error, status="failed" if ends else request.status)
        (name,) = request.review["datasets"]
        if ends and request.by_budget and (dataset := datasets.hosted(state).get(name)):
            for each in budgets.sharing(state, dataset):
                datasets.set_policy(state, each.name, actor="node", paused=True)


def close(state: StateFolder, user: User, job_id: str) -> None:
    """What was approved and not used is given up, and the plan's file with it."""
    with state.transaction():
        status = {"pending": "withdrawn", "active": "done"}.get(get(state, user, job_id).status)
        if status:
            requests.change(state, job_id, user.name, "close job", status=status, program_file=None, size=0)


def active(state: StateFolder) -> set[str]:
    return {row[0] for row in state.rows("SELECT id FROM requests WHERE status = 'active'")}
