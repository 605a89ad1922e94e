"""Applies the checks on Operations to a PySyft client's commands.

Such a client names whole torch functions, and autograd runs on the node. Every operator that either of them dispatches
passes through here: to the allowlist, the check on writes to datasets, and the node's device.
"""

from typing import Any

import torch

from syftnode.compat.worker.internals import UncompiledMode
from syftnode.ops import allowlist, internals
from syftnode.ops.randomness import drawing
from syftnode.process.devices import Device
from syftnode.worker.kernels import Kernels
from syftnode.worker.store import Store


class Guard(UncompiledMode):
    def __init__(self, store: Store, device: Device, running: Any) -> None:
        """`running[0]` is kept as the number of the latest operator, where it can be read after a crash."""
        super().__init__()
        self._device = device
        self._call = Kernels(device, running, store.before_write).call

    def __torch_dispatch__(self, overload: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        op, kwargs, device = allowlist.describe(overload), kwargs or {}, self._device
        if op.number < 0:
            if op.name != "_efficientzerotensor":  # what some gradients are, where a function is flat
                raise allowlist.not_allowed(op.name)
            return device.place(torch.zeros(args[0], dtype=kwargs.get("dtype")))
        if op.random:
            return drawing(None, device.device, lambda: self._call(op, args, kwargs))[0]
        if op.packet.startswith(("linalg_", "_fft_")):  # the only ones here that meet complex numbers
            with internals.with_lazy_bits():
                return self._call(op, args, kwargs)
        return self._call(op, args, kwargs)
