"""Passes a job call to the node: one that a client sent as an ordinary message, or a program recorded here."""

import select
import socket
from collections.abc import Callable, Sequence
from typing import Any

from syftnode.process import ipc
from syftnode.protocol import errors, job_calls
from syftnode.serde.blob_reader import read_value
from syftnode.worker.store import Host

_POLL_SECONDS = 0.1


def ask(host: Host, call: job_calls.Call, upload: Sequence[Any] = (), check: Callable[[], None] = lambda: None) -> Any:
    """The fields of the job's state, or a step's answer. `check` may raise, which tells the node to stop."""
    _, (descriptor,) = host.call("job_call", job_calls.encode(call), upload=upload)
    with socket.socket(fileno=descriptor) as node:
        poller = select.poll()
        poller.register(node, select.POLLIN)
        while not poller.poll(1000 * _POLL_SECONDS):
            check()
        (failure, answer), files = ipc.receive(node)
    if failure:
        raise errors.from_code(failure, answer)
    return read_value(files[0]) if files else answer
