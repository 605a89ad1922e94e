"""The messages that run plans and keep promises on a node."""

from collections.abc import Callable, Sequence
from typing import Any

from syftnode.protocol.errors import SyftError
from syftnode.serde.registry import Tree
from syftnode.worker.devices import Device
from syftnode.worker.store import Namespace

# A message's fields as they arrived; whether it came in a Call; and a function that gives the reason to stop, if any.
Handler = Callable[[Sequence[Tree], bool, Callable[[], SyftError | None]], Any]


def handlers(namespace: Namespace, device: Device, running: Any) -> dict[int, Handler]:
    return {}
