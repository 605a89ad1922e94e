"""`syftnode requests`."""

import argparse
import asyncio
import contextlib
import json
import sys
import tempfile
from typing import Any

from syftnode.cli.output import print_rows
from syftnode.cli.terminal import printable
from syftnode.node.jobs import Jobs
from syftnode.node.processes import ForkServer
from syftnode.node.settings import Settings
from syftnode.node.state import State, audit, peers, requests
from syftnode.node.state.requests import Request
from syftnode.node.state.users import OWNER
from syftnode.protocol.errors import StateError

_OUTPUTS_SHOWN = 20


def _as_json(request: Request) -> dict[str, Any]:
    facts = {
        name: getattr(request, name)
        for name in ("id", "status", "reason", "filed", "note", "error", "digest", "rounds_used")
    }
    return {**facts, "user": request.user_name, **request.review}


def list_requests(options: argparse.Namespace) -> None:
    rows = [_as_json(request) for request in requests.everything(State(options.state))]
    for row in rows:
        del row["program"]
        if not options.json:
            row.update(datasets=", ".join(row["datasets"]), reason=row["reason"][:60], warnings=len(row["warnings"]))
    columns = ("id", "status", "user", "filed", "datasets", "bytes", "warnings", "reason")
    print_rows(rows, options.json, columns, "There are no requests.")


def _reading(name: str, dataset: dict[str, Any]) -> str:
    columns = [*dataset["columns"], *(["the targets"] if dataset["targets"] else [])]
    return (
        f"{name}: at most {dataset['rows_read']:,} of {dataset['rows']:,} rows; columns: {', '.join(columns) or 'none'}"
    )


def _job_sections(request: Request, known: dict[str, str]) -> dict[str, list[str]]:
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
            f"{job['rounds']} rounds of training, of which {request.rounds_used} have run, with the loss {job['loss']}",
            ", ".join(f"{name}={value}" for name, value in job["settings"].items() if value not in (None, {})),
        ],
        "Classes": [", ".join(job["classes"])] if job["classes"] else [],
        "Sites": sites,
        "Secure": [f"only sums over at least {job['threshold']} sites are opened" if job["threshold"] else "no"],
        "Privacy": privacy,
    }


def _sections(request: Request, state: State) -> dict[str, list[str]]:
    review = request.review
    outputs = [f"{each['name']}: {each['dtype']}, shape {each['shape']}" for each in review["outputs"]]
    size = f"{review['bytes']:,} bytes {'at most, in each round' if request.is_job else 'in all'}"
    if len(outputs) > _OUTPUTS_SHOWN:
        outputs[_OUTPUTS_SHOWN:] = [f"and {len(outputs) - _OUTPUTS_SHOWN} more, which --json lists"]
    return {
        "Request": [f"{request.id}, {request.status}"],
        "From": [f"{request.user_name}, at {request.filed}"],
        "Reason": [request.reason],
        **(_job_sections(request, peers.by_signer(state)) if request.is_job else {}),
        "Reads": [_reading(name, dataset) for name, dataset in review["datasets"].items()],
        "Releases": [*outputs, size],
        "WARNING": review["warnings"],
        "Judge": ["A program can hide a record in any number, so having no warning does not make a request safe."],
        "Your note": [request.note] if request.note else [],
        "Failure": [request.error] if request.error else [],
        "Operators": [", ".join(f"{name} x{count}" for name, count in review["operators"].items()) or "none"],
    }


def _job_output(state: State, task: str, request: Request) -> list[str]:
    """Has a job process of this command's own do the task, so that it works while the node is stopped too."""
    stored = json.loads(state.setting("job_limits") or "{}")
    defaults = Settings()
    settings = {"node": state.setting("id"), "device": "cpu", "memory": stored.get("memory", defaults.memory)}

    async def perform() -> None:
        await Jobs(state, fork_server, settings, stored.get("seconds", defaults.job_seconds)).perform(
            task, request, file
        )

    with tempfile.TemporaryFile(dir=state.files) as file, contextlib.ExitStack() as stack:
        fork_server = ForkServer("cpu")
        stack.callback(fork_server.stop)
        asyncio.run(perform())
        file.seek(0)
        return file.read().decode(errors="replace").splitlines()


def show(options: argparse.Namespace) -> None:
    state = State(options.state)
    request = requests.get(state, options.id)
    program = request.review["program"]
    if options.full and request.review["abridged"]:
        program = _job_output(state, "print", request)
    preview = None
    if options.preview:
        if request.is_job:
            raise StateError("a job's results depend on what its requester sends in each round, so it has no preview")
        audit.record(state, OWNER.name, "preview request", request=request.id)
        preview = _job_output(state, "preview", request)
    if options.json:
        print(json.dumps({**_as_json(request), "program": program, "preview": preview}, indent=2))
        return
    for title, lines in _sections(request, state).items():
        for position, line in enumerate(lines):
            print(f"{title if position == 0 or title == 'WARNING' else '':<10} {printable(line)}")
    abridged = " (abridged; --full shows all)" if request.review["abridged"] and not options.full else ""
    for title, block in ((f"Program{abridged}", program), ("Preview, for you alone", preview)):
        if block:
            print(f"\n{title}:")
            sys.stdout.writelines(f"  {printable(line)}\n" for line in block)


def approve(options: argparse.Namespace) -> None:
    requests.approve(State(options.state), options.id)
    print(f"Request {options.id} is approved.")


def deny(options: argparse.Namespace) -> None:
    requests.deny(State(options.state), options.id, options.note)
    print(f"Request {options.id} is denied.")
