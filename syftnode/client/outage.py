"""How long a call waits for a connection that is down, and which calls outlive the session that they were made in."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator
from contextvars import ContextVar

from syftnode.protocol import messages as m
from syftnode.protocol.errors import NodeConnectionError, WorkerLostError
from syftnode.protocol.job_calls import AwaitJob, TakeUpJob
from syftnode.tensors.joint.messages import GetJointShare, GetNodeKey

# How often a waiting call checks the connection, and how long an outage lasts before the user is told of it.
POLL_SECONDS = 0.1
_NOTICE_SECONDS = 3

_AT_MOST: ContextVar[float] = ContextVar("patience", default=math.inf)

_ABOUT_REQUESTS = (m.ListRequests, m.GetResult, AwaitJob, TakeUpJob, GetJointShare, GetNodeKey)
_ABOUT_DATASETS = (m.ListDatasets, m.OpenDataset, m.DescribeDataset, m.GetSchema, m.GetBudget, m.GetSigner)
_ABOUT_THE_NODE = (*_ABOUT_DATASETS, m.Search, m.CountObjects, m.HasPeer)


class OutageError(NodeConnectionError):
    """The connection has been down for longer than the call would wait. It may come back, with every pointer valid."""


class SessionLostError(WorkerLostError, NodeConnectionError):
    """The node stopped, or the lease ran out, while a call was under way. A fresh session serves the next."""


def is_repeatable(message: object) -> bool:
    """Whether it changes nothing and names no object, so that a fresh session can answer it instead of the lost one."""
    if isinstance(message, m.OpenJob):
        return isinstance(message.job, str)
    return type(message) in _ABOUT_REQUESTS or type(message) in _ABOUT_THE_NODE


@contextlib.contextmanager
def at_most(seconds: float | None) -> Iterator[None]:
    """Calls in this block give up once the connection has been down for this long, if that is sooner than usual."""
    token = _AT_MOST.set(min(math.inf if seconds is None else seconds, _AT_MOST.get()))
    try:
        yield
    finally:
        _AT_MOST.reset(token)


class Outage:
    def __init__(self, node: str, why: str, patience: float) -> None:
        self.why = why
        self._node = node
        self._patience = patience
        self._began = time.monotonic()
        self._noticed = False

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def check(self) -> None:
        """For a call that is held up. Raises once it should wait no longer."""
        seconds, patience = self.seconds, min(self._patience, _AT_MOST.get())
        if seconds > patience:
            raise OutageError(
                f"node {self._node!r} has been out of reach for {seconds:.0f} s: {self.why}. It is still being "
                "redialled, and work that was already sent may yet run; call again later"
            )
        if seconds > _NOTICE_SECONDS and not self._noticed:
            self._noticed = True
            logging.getLogger("syftnode").warning(
                "syftnode: node %r is out of reach (%s). Waiting for up to %.0f s; Ctrl-C stops the wait.",
                *(self._node, self.why, patience),
            )
