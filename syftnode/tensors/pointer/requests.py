"""Requests for private values, as their requester sees them."""

import contextlib
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch

from syftnode.ops import internals
from syftnode.protocol.errors import PlacementError, RequestTimeoutError
from syftnode.protocol.job_calls import AwaitJob
from syftnode.protocol.messages import FileRequest, GetResult, ListRequests, Ref, RequestState, Withdraw
from syftnode.tensors.pointer.handle import Location, Pointer

WAITING = {
    "pending": "waiting for the owner's approval",
    "approved": "approved, and waiting its turn",
    "running": "running",
}
_ENDINGS = ("denied", "withdrawn", "stale", "failed")
# The node answers a wait as soon as the status changes. This only says how often the status line is redrawn.
WAIT_SECONDS = 1.0


class Request:
    """It stays on the node: find it again from any later connection as `node.requests[id]`."""

    def __init__(self, location: Location, state: RequestState) -> None:
        self.location = location
        self.id = state.id
        self.reason = state.reason
        self.filed = state.filed
        self.last_seen = state

    @property
    def status(self) -> str:
        """Asks the node: pending, approved, running, done, denied, withdrawn, failed or stale."""
        (self.last_seen,) = self.location.channel.ask(ListRequests(self.id))
        return self.last_seen.status

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the values. Raises if the request is denied or fails, or after `timeout` seconds."""
        with self.location.channel.within(timeout):
            (self.last_seen,) = wait_for([self.location], [self.last_seen], timeout)
            return self.location.channel.ask(GetResult(self.id))

    def withdraw(self) -> None:
        """Take back a pending request, or have the node delete a result that you have fetched."""
        self.location.channel.ask(Withdraw(self.id))

    def __repr__(self) -> str:
        return (
            f"Request({self.id!r}, on {self.location.id!r}, last seen {self.last_seen.status}, reason={self.reason!r})"
        )


def next_state(node: Location, request: str, status: str, seconds: float) -> RequestState:
    """The request's state as soon as its status is another than this, or else after so many seconds."""
    if node.channel.takes_job_calls:
        return RequestState(*node.channel.ask(AwaitJob(request, status, seconds)))
    time.sleep(seconds / 4)
    return node.channel.ask(ListRequests(request))[0]


def wait_for(nodes: Sequence[Location], seen: Sequence[RequestState], timeout: float | None) -> list[RequestState]:
    """A request's states once it is done on all its nodes, or has ended otherwise on one. `seen` may be out of date."""
    start, states, request = time.monotonic(), list(seen), seen[0].id
    seconds = 0.0
    with status_line() as show:
        while (status := overall([state.status for state in states])) in WAITING:
            slowest = next(place for place, state in enumerate(states) if state.status == status)
            for place in sorted(range(len(nodes)), key=lambda place: place != slowest):
                states[place] = next_state(nodes[place], request, states[place].status, seconds * (place == slowest))
            if (status := overall([state.status for state in states])) not in WAITING:
                break
            waited = time.monotonic() - start
            names = (repr(node.id) for node, state in zip(nodes, states, strict=True) if state.status == status)
            subject = f"{request} on {', '.join(names)}"
            if timeout is not None and waited >= timeout:
                raise RequestTimeoutError(f"request {subject} is still {WAITING[status]}; call result() again later")
            if waited > 1 or status == "pending":
                show(f"Request {subject} is {WAITING[status]} ({waited:.0f} s)")
            seconds = WAIT_SECONDS if timeout is None else min(WAIT_SECONDS, timeout - waited)
    return states


def overall(statuses: Collection[str]) -> str:
    """Of a request on several nodes: the status that ended it, or else the least advanced."""
    return next((each for each in (*_ENDINGS, *WAITING) if each in statuses), next(iter(statuses)))


@contextlib.contextmanager
def status_line() -> Iterator[Any]:
    """One line that is rewritten in a terminal or a notebook. A log gets a line for each change of status."""
    rewrites = sys.stderr.isatty() or "ipykernel" in sys.modules
    shown = ""

    def show(text: str) -> None:
        nonlocal shown
        if rewrites:
            print(f"\r{text:{len(shown)}}", end="", file=sys.stderr, flush=True)
        elif text.rpartition("(")[0] != shown.rpartition("(")[0]:
            print(text, file=sys.stderr, flush=True)
        shown = text

    try:
        yield show
    finally:
        if rewrites and shown:
            print(file=sys.stderr)


def named(value: Any, name: str, replace: Callable[[str, torch.Tensor], Any]) -> Any:
    """The value with each tensor replaced. A tensor's name is the way to it."""
    if isinstance(value, torch.Tensor):
        return replace(name or "result", value)
    if isinstance(value, dict):
        return type(value)((key, named(item, f"{name}.{key}".lstrip("."), replace)) for key, item in value.items())
    if isinstance(value, list | tuple) and not hasattr(value, "_replace"):
        return type(value)([named(item, f"{name or 'result'}[{index}]", replace) for index, item in enumerate(value)])
    return value


def file_request(value: Any, reason: str) -> Request:
    """Ask for a pointer's values, or for those of a list, tuple or dict of pointers on one node."""
    locations = {leaf.location for leaf in internals.tree_leaves(value) if isinstance(leaf, Pointer)}
    if len(locations) != 1:
        raise PlacementError("a request is for pointers on one node; file one for each node")
    (location,) = locations
    wanted = internals.tree_map(lambda leaf: Ref(leaf.id_at_location) if isinstance(leaf, Pointer) else leaf, value)
    return Request(location, location.channel.ask(FileRequest(reason, wanted)))
