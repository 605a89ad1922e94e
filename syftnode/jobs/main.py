"""A job process. It does one task for one job, with the functions of that job's kind."""

import contextlib
import importlib
import os
import socket
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from syftnode.jobs.context import Context
from syftnode.jobs.messages import Done, Failed, Task, plain, report
from syftnode.process import ipc
from syftnode.process.devices import Device
from syftnode.process.failures import explain
from syftnode.protocol import limits
from syftnode.protocol.errors import LimitError, SyftError
from syftnode.serde import blob_file
from syftnode.serde.blob_reader import read_value


def main(settings: dict[str, Any], descriptors: Sequence[int], device: Device, running: Any) -> None:
    task = msgspec.convert(settings["task"], Task)

    def attempt(work: Callable[[], Any]) -> None:
        try:
            outcome: Done | Failed = Done(work())
        except Exception as cause:
            error = cause if isinstance(cause, SyftError) else explain(cause, "the job", settings["node"])
            outcome = Failed(error.code, str(error))
        with contextlib.suppress(OSError):  # The node has hung up.
            report(node, outcome)

    with socket.socket(fileno=descriptors[0]) as node:
        context = Context(task, node, descriptors[1:], device, running)
        attempt(lambda: _perform(task, context, node, attempt))


def _perform(task: Task, context: Context, node: socket.socket, attempt: Callable[[Callable[[], Any]], None]) -> Any:
    result = getattr(importlib.import_module(task.module), task.name)(context)
    with context.output as output:
        if task.name == "review":
            if len(msgspec.msgpack.encode(result)) > limits.FRAME_BYTES // 2:
                raise LimitError("the request is too large to show to its owner; ask for fewer tensors at once")
            return plain(result)
        if task.name == "listing":
            output.writelines(line.encode("unicode_escape") + b"\n" for line in result)
        elif task.name == "preview":
            output.write(result.encode())
        elif task.name == "run":
            output.writelines(result)
        else:
            _serve(result, node, attempt)
    return None


def _serve(
    answer: Callable[[str, Any], Any], node: socket.socket, attempt: Callable[[Callable[[], Any]], None]
) -> None:
    """Answer steps until the node hangs up. Each comes with a file to read, and one to write the answer to."""

    def take_step() -> None:
        if files:  # With none, the node is only asking whether this process is ready.
            with os.fdopen(files[1], "wb") as output:
                output.writelines(blob_file.pack_value(answer(step, read_value(files[0]))))

    with contextlib.suppress(EOFError):
        while True:
            step, files = ipc.receive(node)
            attempt(take_step)
