"""What an owner is told of a request. `syftnode requests show` and the console both show this."""

import asyncio
import tempfile
from collections.abc import Mapping
from typing import Any

from syftnode.jobs.wording import counted, role
from syftnode.node.approvals.runner import Jobs
from syftnode.node.state import StateFolder, audit, datasets, joint, peers
from syftnode.node.state.requests import Job
from syftnode.node.state.users import OWNER
from syftnode.protocol.errors import StateError

_OUTPUTS_SHOWN = 20


def facts(request: Job) -> dict[str, Any]:
    stored = {
        name: getattr(request, name)
        for name in ("id", "status", "reason", "filed", "note", "error", "digest", "rounds_used")
    }
    review = {name: value for name, value in request.review.items() if name != "renyi"}
    return {**stored, "user": request.user_name, **review}


def _collusion(job: dict[str, Any]) -> list[str]:
    """A coordinator can tell some sites that this one dropped out and the others that it did not."""
    threshold, sites = job["threshold"], len(job["participants"])
    if not threshold or threshold == sites:
        return []
    enough = min(2 * threshold - min(sites, 2 * threshold - 1), threshold - 1)
    rule = "" if 3 * threshold > 2 * sites else " `syftnode data set --require two-thirds` refuses such jobs."
    return [
        f"A sum needs only {threshold} of the {sites} sites, so if {counted(enough, 'other site')} "
        f"{'colludes' if enough == 1 else 'collude'} with the requester, they can open this site's own update.{rule}"
    ]


def warnings(request: Job, hosted: Mapping[str, datasets.Hosted]) -> list[str]:
    """The review's, and one for each of the owner's present requirements that does not bind this request."""
    is_bound = request.is_joint or (request.is_job and request.review["job"]["trains"])
    unmet = [
        f"You require {joint.required(hosted[name])} for {name}, but that binds only training. "
        "If you approve this request, it is answered without."
        for name in request.review["datasets"]
        if not is_bound and name in hosted and hosted[name].policy.require
    ]
    return [*unmet, *(_collusion(request.review["job"]) if request.is_job else ()), *request.review["warnings"]]


def _reading(name: str, dataset: dict[str, Any]) -> str:
    columns = [*dataset["columns"], *(["the targets"] if dataset["targets"] else [])]
    return (
        f"{name}: at most {dataset['rows_read']:,} of {counted(dataset['rows'], 'row')}; "
        f"columns: {', '.join(columns) or 'none'}"
    )


def _job_sections(request: Job, known: dict[str, str]) -> dict[str, list[str]]:
    """`known` has the name of each peer, by the key that it signs with."""
    job = request.review["job"]
    if not job["trains"]:
        return {"Job": [f"one evaluation, with the loss {job['loss']}"]}
    sites = [
        f"{name}: "
        + (
            "this node"
            if name == job["site"]
            else f"your peer {known[key]}"
            if key in known
            else f"UNVERIFIED key {key}"
        )
        for name, key in job["participants"].items()
    ]
    if job["threshold"] and any("UNVERIFIED" in line for line in sites):
        sites.append("The requester could be posing as an unverified site, which would undo secure aggregation.")
        sites.append("Compare each key with what `syftnode identity` prints for that site's owner.")
    dp, privacy = job["dp"], ["no noise"]
    if dp:
        privacy = ["epsilon {epsilon:.4g} and delta {delta:g} in all (clip {clip:g}, noise {noise:.3g})".format(**dp)]
        if job["unvetted"]:
            privacy.append(f"Not vetted, so one row could crash it or steer its time: {', '.join(job['unvetted'])}")
    return {
        "Job": [
            f"{counted(job['rounds'], 'round')} of training, of which {request.rounds_used} "
            f"{'has' if request.rounds_used == 1 else 'have'} run, with the loss {job['loss']}",
            ", ".join(f"{name}={value}" for name, value in job["settings"].items() if value not in (None, {})),
        ],
        "Classes": [", ".join(job["classes"])] if job["classes"] else [],
        "Sites": sites,
        "Secure": [f"only sums over at least {job['threshold']} sites are opened" if job["threshold"] else "no"],
        "Privacy": privacy,
    }


def _joint_sections(request: Job, known: dict[str, str]) -> dict[str, list[str]]:
    terms = request.review["joint"]
    members = []
    for seat, key in enumerate(terms["members"]):
        who = (
            "this node" if seat == terms["seat"] else f"your peer {known[key]}" if key in known else "NO LONGER A PEER"
        )
        gives = ", which puts in private data" if seat in terms["contributors"] else ""
        members.append(f"{role(seat, terms['holders'])}: {who} (key {key[:16]}...){gives}")
    holds = terms["seat"] < terms["holders"]
    about = [
        f"program {terms['hash']}",
        "It runs on secret shares, and only once every owner below has approved this same program.",
        "This node holds shares, and releases its share of the result."
        if holds
        else "This node deals random masks. It holds no share and releases nothing.",
    ]
    if terms["hidden_inputs"]:
        about.append(f"The requester puts in {counted(terms['hidden_inputs'], 'tensor')} that no owner can see.")
    if terms["checks"]:
        checks = counted(terms["checks"], "secret range check")
        about.append(f"It has {checks}. The parties learn which is the first to fail, if any does.")
    if request.review["datasets"]:
        members.append("All the parties together, or the dealer with any one party, could read what is shared.")
    opens = _results(terms["opens"], sum(each["bytes"] for each in terms["opens"]), "in all, to the requester alone")
    return {"Joint": about, "Members": members, "Opens": opens}


def _results(outputs: list[dict[str, Any]], size: int, how: str) -> list[str]:
    lines = [f"{each['name']}: {each['dtype']}, shape {each['shape']}" for each in outputs[:_OUTPUTS_SHOWN]]
    if len(outputs) > _OUTPUTS_SHOWN:
        lines.append(f"and {len(outputs) - _OUTPUTS_SHOWN} more, which --json lists")
    return [*lines, f"{counted(size, 'byte')} {how}"]


def sections(request: Job, state: StateFolder) -> dict[str, list[str]]:
    review = request.review
    how = "at most, in each round" if request.is_job else "in all"
    return {
        "Request": [f"{request.id}, {request.status}"],
        "From": [f"{request.user_name}, at {request.filed}"],
        "Reason": [request.reason],
        **(_job_sections(request, peers.by_signer(state)) if request.is_job else {}),
        **(_joint_sections(request, peers.by_signer(state)) if request.is_joint else {}),
        "Reads": [_reading(name, dataset) for name, dataset in review["datasets"].items()],
        "Releases": [] if request.is_joint else _results(review["outputs"], review["bytes"], how),
        "WARNING": warnings(request, datasets.hosted(state)),
        "Judge": ["A program can hide a record in any number, so having no warning does not make a request safe."],
        "Your note": [request.note] if request.note else [],
        "Failure": [request.error] if request.error else [],
        "Operators": [", ".join(f"{name} x{count}" for name, count in review["operators"].items()) or "none"],
    }


async def _job_output(state: StateFolder, jobs: Jobs, task: str, request: Job, limit: int | None) -> list[str]:
    with tempfile.TemporaryFile(dir=state.files) as file:
        await jobs.perform(task, request, file)
        file.seek(0)
        return (await asyncio.to_thread(file.read, limit or -1)).decode(errors="replace").splitlines()


async def whole_program(state: StateFolder, jobs: Jobs, request: Job, limit: int | None = None) -> list[str]:
    """The listing, unabridged but for `limit`, in bytes."""
    if not request.review["abridged"]:
        return request.review["program"]
    return await _job_output(state, jobs, "print", request, limit)


def has_preview(request: Job) -> bool:
    return not (request.is_job or request.is_joint)


async def preview(state: StateFolder, jobs: Jobs, request: Job, limit: int | None = None) -> list[str]:
    """The result, for the owner alone."""
    if request.is_job:
        raise StateError("a job's results depend on what its requester sends in each round, so it has no preview")
    if request.is_joint:
        raise StateError("a joint program's result depends on other owners' data, so it has no preview")
    await asyncio.to_thread(audit.record, state, OWNER.name, "preview request", request=request.id)
    return await _job_output(state, jobs, "preview", request, limit)
