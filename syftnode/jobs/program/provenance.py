"""Whether a value in a program still speaks of single records, as far as its operators and shapes show.

It warns a steward in advance of what is plain to see, and says no where shapes leave it in doubt. A sum of rows that
were multiplied by a mask looks like any other sum; `dependence.py` finds those, once the program may run.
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
_PICKING = "sort topk max min amax amin aminmax cumsum cummax cummin"
_PASSING = MOVING.union(_PICKING.split())
_REGROUPING = frozenset(
    {"view", "_unsafe_view", "reshape", "flatten", "cat", "stack", "repeat", "unfold", "as_strided"}
)
PRODUCTS = frozenset({"mm", "addmm", "mv", "addmv", "bmm", "baddbmm"})
_ONE, _MIXED_UP = 1, 0

Shape = tuple[int, ...]


class Provenance:
    def __init__(self) -> None:
        # For each value that does: how many records it has along some dimension, or that they are not along one.
        self._records: dict[int, int] = {}
        self._sorted: set[int] = set()  # Some of such values are quantiles, and no chosen person's.

    def records(self, number: Any) -> int | None:
        return self._records.get(number)

    def start(self, number: int, rows: int) -> None:
        self._records[number] = rows

    def follow(
        self, op: Operator, inputs: Sequence[tuple[Any, Shape]], results: Sequence[tuple[Any, Shape]], adds: bool
    ) -> None:
        """`results` has what the operator makes and what it writes to. `adds` is for one that is told to accumulate."""
        packet = op.packet.removesuffix("_")
        sources = [(number, self._records[number], shape) for number, shape in inputs if number in self._records]
        passes = op.views or op.relayouts or op.pointwise or packet in _PASSING or packet.endswith("_copy")
        passes = passes and not adds
        if packet.endswith("_like") or packet.startswith("new_"):
            return
        if packet in PRODUCTS and len(inputs) >= 2:
            sources = [each for each in sources if not _is_summed_over(*each, inputs[-2:])]
        # The later results of a layer's backward pass are its weights' gradients, which are sums over the batch.
        for number, shape in results[:1] if packet.endswith("_backward") else results:
            counts = {}
            if packet == "cat" and sources and (joined := sum(count for _, count, _ in sources)) in shape:
                sources = [(source, joined, shape) for source, _, _ in sources]
            for source, count, before in sources:
                is_doubtful = not passes and count > _ONE and before.count(count) > max(1, shape.count(count))
                is_quantile = source in self._sorted and _are_few(count, before, shape)
                if not (is_doubtful or is_quantile):
                    counts[source] = _after(count, before, shape, passes, packet in _REGROUPING)
            if kept := {source: count for source, count in counts.items() if count is not None}:
                self._records[number] = max(kept.values())
                if packet == "sort" or self._sorted >= kept.keys():
                    self._sorted.add(number)


def _are_few(count: int, before: Shape, after: Shape) -> bool:
    """Whether so few of `count` sorted values are kept that they are quantiles: five, or a tenth of them."""
    return count * math.prod(after) <= max(5, count / 10) * math.prod(before)


def _is_summed_over(number: Any, count: int, shape: Shape, factors: Sequence[tuple[Any, Shape]]) -> bool:
    """Whether a matrix product adds up this factor's records, or may."""
    left, right = (each[0] for each in factors)
    inner = [shape[-1:]] * (number == left) + [shape[-2:][:1]] * (number == right)
    return count > _ONE and (count,) in inner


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
