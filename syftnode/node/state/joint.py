"""Requests for joint programs, which several nodes compute together on shares.

Such a request has the same id on every member, since the id is the start of the joint program's hash. Its review has,
under "joint", that hash, the members' keys, how many of them hold shares, and this node's seat.
"""

from pathlib import Path
from typing import Any

from syftnode.jobs.wording import role
from syftnode.node.state import datasets, peers, requests
from syftnode.node.state.folder import StateFolder
from syftnode.node.state.requests import Job
from syftnode.node.state.users import User
from syftnode.protocol.errors import GetNotPermittedError, SharingError

_ID_CHARACTERS = 16


def required(dataset: datasets.Hosted) -> str:
    """What the owner requires of training on it, in words."""
    return " and ".join(datasets.RULES[rule] for rule in dataset.policy.require)


def others(state: StateFolder, review: dict[str, Any]) -> dict[int, peers.Peer]:
    """The other members by seat, if the owner's present peers and rules allow the program."""
    hosted, joint = datasets.hosted(state), review["joint"]
    for name in review["datasets"].keys() & hosted.keys():
        if rules := required(hosted[name]):
            raise GetNotPermittedError(
                f"the owner of {name!r} requires {rules}, which a joint program does not provide; train with sy.fit"
            )
    found = {}
    for seat, key in enumerate(joint["members"]):
        if seat != joint["seat"]:
            named = peers.signing_with(state, key)
            if len(named) != 1:
                problem = "is not a peer" if not named else "has a key that is claimed by several peers"
                raise SharingError(
                    f"{role(seat, joint['holders'])} (key {key[:16]}...) {problem} of node {state.setting('id')!r}. "
                    "Every party and the dealer must be peers of each other; ask the owners to run `syftnode peer add`"
                )
            found[seat] = named[0]
    return found


def file(state: StateFolder, user: User, reason: str, program: Path, review: dict[str, Any], size: int) -> str:
    """One joint program is filed once, so that the others' approvals cannot be met with different inputs."""
    request_id = review["joint"]["hash"][:_ID_CHARACTERS]
    with state.transaction():
        others(state, review)
        if state.row("SELECT 1 FROM requests WHERE id = ?", request_id):
            raise SharingError("this joint program has been filed here before; call request() again for a new one")
        return requests.file(state, user, reason, program, review, size, request_id)


def find(state: StateFolder, program: str, asker: str) -> Job | None:
    """The request for the joint program with that hash, if the node with that key is a member of it."""
    if not state.row("SELECT 1 FROM requests WHERE id = ?", program[:_ID_CHARACTERS]):
        return None
    request = requests.get(state, program[:_ID_CHARACTERS])
    joint = request.review.get("joint")
    return request if joint and joint["hash"] == program and asker in joint["members"] else None
