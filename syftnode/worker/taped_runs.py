"""What the handlers share that run many operators for one message, and keep autograd's graph of them, the tape."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from syftnode.process.devices import Device
from syftnode.process.failures import explain
from syftnode.process.ipc import IDLE
from syftnode.protocol.errors import SyftError
from syftnode.protocol.limits import MIB
from syftnode.protocol.messages import Id
from syftnode.worker.kernels import Kernels
from syftnode.worker.store import Failed, Inherited, Namespace

Refusal = Callable[[], SyftError | None]

# A tape's size is unknown, and a charge this large makes the store check its reserve.
TAPE_BYTES = 4 * MIB


class TapedRuns:
    def __init__(self, namespace: Namespace, device: Device, running: Any, refusal: Refusal) -> None:
        """`refusal` gives the reason to stop, if there is one."""
        self._namespace = namespace
        self._store = namespace.store
        self._device = device
        self._kernels = Kernels(device, running, self._store.before_write)
        self._running = running
        self._refusal = refusal

    @contextlib.contextmanager
    def _reporting(
        self, where: list[str], results: Sequence[Id | None], undo: Callable[[SyftError], None] | None
    ) -> Iterator[None]:
        """If the work fails, its results become `Failed`. `where` says, from the outside in, what was running."""
        try:
            yield
        except Exception as cause:
            what = " of ".join(where[::-1])
            error = cause.error if isinstance(cause, Inherited) else explain(cause, what, self._store.node)
            if undo:
                undo(error)
            self._namespace.objects.update((each, Failed(error)) for each in results if each is not None)
            raise (Inherited(error) if isinstance(cause, Inherited) else type(error)(*error.args)) from None
        finally:
            self._running[0] = IDLE

    def _stop_if_refused(self) -> None:
        if error := self._refusal():
            raise Inherited(error)
