"""Which of a table's columns a value in a program has along its last dimension, so that a steward reads their names."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from syftnode.ops.allowlist import Operator
from syftnode.ops.layout import Layout
from syftnode.protocol.messages import Operation, Ref

Names = tuple[str, ...]

_COPYING = frozenset({"_to_copy", "clone", "detach", "alias", "contiguous", "where"})
_BY_DIMENSION = frozenset(
    "mean nanmean sum nansum std var std_mean var_mean median nanmedian amax amin max min prod".split()  # noqa: SIM905
)
_QUANTILES = frozenset({"quantile", "nanquantile"})


def of_view(view: Layout, table: Layout, names: Sequence[str]) -> Names | None:
    """For a view of a table whose columns have those names. A single column has one name, whatever its shape."""
    width = len(names)
    if view.dtype != table.dtype or table.shape[1:] != (width,) or not view.numel:
        return None
    across = [(at, stride) for at, stride in enumerate(view.strides) if view.shape[at] > 1 and stride % width]
    if not across:
        return (names[view.offset % width],)
    (at, stride), *others = across
    if others or at != len(view.shape) - 1 or view.shape[at] > width:
        return None
    return tuple(names[(view.offset + step * stride) % width] for step in range(view.shape[at]))


class ColumnNames:
    def __init__(self, layouts: Mapping[Any, Layout], constants: Mapping[Any, torch.Tensor]) -> None:
        self._layouts, self._constants = layouts, constants
        self.of: dict[Any, Names] = {}
        self._computed: list[Any] = []  # those that are no view of a dataset, and so can be written to

    def follow(
        self, op: Operator, operation: Operation, used: Sequence[Any], results: Sequence[Any], changed: set[int]
    ) -> None:
        """`changed` has the constants that may have been written to."""
        if op.writes:  # Any value that shares the memory may now hold something else.
            while self._computed:
                self.of.pop(self._computed.pop(), None)
        elif any(number in self.of for number in used) and (names := self._after(op, operation, used, changed)):
            for number in results[: 2 if op.packet.endswith("_mean") else 1]:
                if len(names) == 1 or self._layouts[number].shape[-1:] == (len(names),):
                    self.of[number] = names
                    self._computed.append(number)

    def _after(self, op: Operator, operation: Operation, used: Sequence[Any], changed: set[int]) -> Names | None:
        if op.pointwise or op.packet in _COPYING:
            return self._common(used)
        source, *arguments = operation.args or (None,)
        if type(source) is not Ref or not (names := self.of.get(source.id)):
            return None
        is_table = len(self._layouts[source.id].shape) == 2
        if op.packet in _BY_DIMENSION | _QUANTILES and len(used) == 1 + (op.packet in _QUANTILES and len(used) > 1):
            dimension = arguments[op.packet in _QUANTILES :][:1]
            return names if len(names) == 1 or (is_table and dimension in ([0], [[0]], [-2], [[-2]])) else None
        if op.name in ("select.int", "slice.Tensor", "index_select") and is_table and arguments[:1] == [0]:
            return names
        if op.name != "index.Tensor" or not is_table or type(indices := arguments[0]) is not list:
            return None
        if len(indices) == 1:
            return names
        if len(indices) == 2 and indices[0] is None and type(indices[1]) is Ref and indices[1].id not in changed:
            index = self._constants.get(indices[1].id)
            if index is not None and index.dtype is torch.int64 and index.dim() == 1 and len(index) <= len(names):
                return tuple(names[at % len(names)] for at in index.tolist())
        return None

    def _common(self, used: Sequence[Any]) -> Names | None:
        """The names of the widest operands, if they agree. A narrower one may be a mask or a single number."""
        widths = {number: (self._layouts[number].shape or (1,))[-1] for number in used if number not in self._constants}
        widest = max(widths.values(), default=0)
        found = {self.of.get(number) for number, width in widths.items() if width == widest}
        narrower = (self._layouts[number] for number, width in widths.items() if width < widest)
        is_mixed = any(each.shape and each.dtype.is_floating_point for each in narrower)
        return found.pop() if len(found) == 1 and not is_mixed else None
