"""Refuses a program that would turn a column's missing values into a wrong number or a NaN, and never looks for them.

torch takes `NaN > 50` to be false, and the mean of a column with one gap to be NaN. Its requester would learn that only
after an approval, or never.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from syftnode.jobs.program.provenance import MOVING
from syftnode.ops.allowlist import Operator
from syftnode.ops.layout import Layout
from syftnode.protocol.errors import DatasetError
from syftnode.protocol.messages import Operation
from syftnode.training.gaps import looks_for_gaps
from syftnode.training.view import shown

# These give an ordinary number for NaN.
_SWALLOWING = frozenset({"sign", "sgn", "heaviside", "fmax", "fmin"})

Part = tuple[str, str]
"""A dataset's name, and one of its parts."""


class GapWatch:
    def __init__(self) -> None:
        self._carried: dict[Any, frozenset[Part]] = {}  # for each value, the parts whose gaps it would have as NaN
        self._lost: dict[Part, str] = {}  # each with the first operator that loses them
        self._handled: set[Part] = set()

    def start(self, number: int, part: Part) -> None:
        self._carried[number] = frozenset([part])

    def follow(self, op: Operator, operation: Operation, used: Iterable[Any], results: Mapping[Any, Layout]) -> None:
        """`results` has what the operator makes and what it writes to."""
        parts = frozenset[Part]().union(*(self._carried.get(number, ()) for number in used)) if self._carried else None
        packet = op.packet.removesuffix("_")
        if not parts or packet.endswith("_like") or packet.startswith("new_"):
            return
        moves = op.views or op.relayouts or packet in MOVING or packet.endswith("_copy")
        keeps = (moves or op.pointwise) and packet not in _SWALLOWING
        if looks_for_gaps(operation):
            self._handled |= parts
        elif keeps and all(each.dtype.is_floating_point for each in results.values()):
            self._carried |= {number: parts | self._carried.get(number, frozenset()) for number in results}
        else:
            self._lost = dict.fromkeys(parts, op.packet) | self._lost

    def check(self, read_with_gaps: Callable[[str, str], Sequence[str]]) -> None:
        """`read_with_gaps` gives the columns with gaps that are read of a part."""
        for part, operator in self._lost.items():
            if part not in self._handled and (columns := read_with_gaps(*part)):
                raise DatasetError(
                    f"{shown(columns)} of {part[0]!r} {'has' if len(columns) == 1 else 'have'} missing values "
                    f"(NaN), which {operator} would turn into NaN or a wrong number; skip them with nanmean or nansum, "
                    "fill them with nan_to_num, mask them with isnan, or read only other columns"
                )
