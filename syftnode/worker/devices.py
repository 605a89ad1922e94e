"""Runs a CPU client's operators on the node's own device."""

from typing import Any

import torch

from syftnode.ops import internals
from syftnode.ops.allowlist import Operator
from syftnode.protocol.errors import StateError

CPU = torch.device("cpu")


class Device:
    def __init__(self, name: str = "cpu") -> None:
        try:
            self.device = torch.device(name)
        except RuntimeError:
            raise StateError(f"torch knows no device {name!r}; use cpu, cuda or cuda:N") from None
        self.is_cpu = self.device == CPU

    def check(self) -> None:
        try:
            torch.ones(1, device=self.device).item()
        except Exception as error:
            raise StateError(f"torch cannot compute on the device {str(self.device)!r} here: {error}") from None

    def prepare(self, quota: int) -> None:
        """Start the device in a new worker, whose tensors may take `quota` bytes of it."""
        if self.device.type == "cuda":
            index = self.device.index or 0
            torch.cuda.set_per_process_memory_fraction(min(1.0, quota / torch.cuda.mem_get_info(index)[1]), index)

    def place(self, value: Any) -> Any:
        """The value with its tensors on this device, and any device that it names replaced by this one."""

        def move(leaf: Any) -> Any:
            if isinstance(leaf, torch.Tensor):
                return leaf.to(self.device)
            return self.device if isinstance(leaf, torch.device) else leaf

        return internals.tree_map(move, value)

    def call(self, op: Operator, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if self.is_cpu:
            return op.call(*args, **kwargs)
        return op.call(*self.place(args), **self.place(kwargs))
