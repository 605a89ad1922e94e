"""Lets a trace follow a crop or a quarter turn by a number that was drawn, as in `x[..., top : top + 24, :]`.

A plan cannot hold a view whose place is a tensor's value, so each becomes a look-up of a fixed number of entries.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

Tensor = torch.Tensor


def _is_drawn(number: Any) -> bool:
    return isinstance(number, Tensor) or (isinstance(number, torch.SymInt) and not number.node.expr.is_number)


def _window(tensor: Tensor, dim: int, start: Any, length: int) -> Tensor:
    return tensor.index_select(dim, torch.arange(length) + (start.reshape(()) if isinstance(start, Tensor) else start))


def _narrow(input: Tensor, dim: int, start: Any, length: Any) -> Tensor:
    return _window(input, dim, start, length) if _is_drawn(start) else input.narrow(dim, start, length)


def _rot90(input: Tensor, k: Any = 1, dims: tuple[int, ...] = (0, 1)) -> Tensor:
    if not _is_drawn(k):
        return input.rot90(k, dims)
    return _window(torch.stack([input.rot90(turns, dims) for turns in range(4)]), 0, k % 4, 1)[0]


class DrawnOffsets(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._sums: list[tuple[Tensor, Tensor, int]] = []

    def _length(self, part: Any) -> int | None:
        """Of a slice from a drawn number to that number plus a fixed one."""
        if not (isinstance(part, slice) and _is_drawn(part.start) and _is_drawn(part.stop) and part.step in (None, 1)):
            return None
        if isinstance(part.start, Tensor):
            return next((by for total, base, by in self._sums if total is part.stop and base is part.start), None)
        length = part.stop - part.start
        return None if _is_drawn(length) else int(length)

    def _indexed(self, tensor: Tensor, index: Any) -> Tensor:
        parts = list(index) if isinstance(index, tuple) else [index]
        if all(each is None or each is ... or type(each) in (int, slice) for each in parts):
            taken = [at for at, each in enumerate(parts) if each is not None]
            for dim, at in enumerate(taken):
                if (length := self._length(parts[at])) is not None:
                    from_end = any(each is ... for each in parts[:at])
                    tensor = _window(tensor, dim - len(taken) * from_end, parts[at].start, length)
                    parts[at] = slice(None)
            index = tuple(parts)
        return tensor[index]

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        ours: dict[str, Callable[..., Any]] = {"__getitem__": self._indexed, "narrow": _narrow, "rot90": _rot90}
        result = ours.get(name, func)(*args, **(kwargs or {}))
        if name.strip("_") in ("add", "radd") and name != "add_" and not kwargs and type(args[-1]) is int:
            self._sums.append((result, args[0], args[-1]))
        return result
