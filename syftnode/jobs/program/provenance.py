"""Whether a value in a program still speaks of single records, as far as its operators and shapes show.

It is an aid to the owner and no proof: a sum of rows that were multiplied by a mask looks like any other sum.
"""

import math
from collections.abc import Sequence
from typing import Any

from syftnode.ops.allowlist import Operator

# Beside views, these only put values in other places.
MOVING = frozenset(
    """
    _to_copy to copy clone contiguous reshape cat stack repeat flip roll constant_pad_nd where masked_fill tril triu
    index index_select gather take narrow_copy index_put index_copy index_fill scatter slice_scatter select_scatter
    diagonal_scatter
    """.split()  # noqa: SIM905
)

# Beside those and pointwise operators, these pass values on without combining one with another.
_PICKING = "sort topk kthvalue max min amax amin aminmax median nanmedian mode cumsum cummax cummin"
_PASSING = MOVING.union(_PICKING.split())
_REGROUPING = frozenset(
    {"view", "_unsafe_view", "reshape", "flatten", "cat", "stack", "repeat", "unfold", "as_strided"}
)
_ONE, _MIXED_UP = 1, 0

Shape = tuple[int, ...]


class Provenance:
    def __init__(self) -> None:
        # For each value that does: how many records it has along some dimension, or that they are not along one.
        self._records: dict[int, int] = {}

    def is_individual(self, number: int) -> bool:
        return number in self._records

    def records(self, number: int) -> int | None:
        return self._records.get(number)

    def start(self, number: int, rows: int) -> None:
        self._records[number] = rows

    def follow(self, op: Operator, inputs: Sequence[tuple[Any, Shape]], results: Sequence[tuple[Any, Shape]]) -> None:
        """`results` has what the operator makes and what it writes to."""
        sources = [(self._records[number], shape) for number, shape in inputs if number in self._records]
        packet = op.packet.removesuffix("_")
        passes = op.views or op.relayouts or op.pointwise or packet in _PASSING or packet.endswith("_copy")
        if packet.endswith("_like") or packet.startswith("new_"):
            return
        for number, shape in results:
            counts = [_after(count, before, shape, passes, packet in _REGROUPING) for count, before in sources]
            if kept := [count for count in counts if count is not None]:
                self._records[number] = max(kept)


def _after(count: int, before: Shape, after: Shape, passes: bool, regroups: bool) -> int | None:
    if count == _ONE or count in after:
        return count
    if not passes:
        return None
    if count == _MIXED_UP or regroups or count not in before:
        return _MIXED_UP
    return after[before.index(count)] if len(after) == len(before) else _ONE


# The same for the steps of a joint program, which read views of stored shares.


def in_view(count: int, stored: Shape, view: Shape) -> int:
    if count == _ONE or count in view:
        return count
    fewer = count * math.prod(view) // max(math.prod(stored), 1)
    return _ONE if count and fewer <= 1 else fewer if fewer in view else _MIXED_UP


def after_step(count: int, view: Shape, result: Shape, combines: bool) -> int | None:
    return _after(count, view, result, passes=not combines, regroups=True)


def pooled(count: int, shape: Shape, strides: Shape, size: int) -> int | None:
    """How many records there are in `size` words, if this view of them is a block of `count` whole ones."""
    if count > _ONE and shape[0] == count and strides[0] == math.prod(shape[1:]) > 0:
        return size // strides[0]
    return None
