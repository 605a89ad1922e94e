"""Refuses a program that would turn a column's missing values into a wrong number or a NaN, and never looks for them.

torch takes `NaN > 50` to be false, and the mean of a column with one gap to be NaN. Its requester would learn that only
after an approval, or never.
"""

from collections.abc import Callable, Iterable, Mapping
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

Column = tuple[str, str]
"""A dataset's name, and that of one of its columns."""


class GapWatch:
    def __init__(self, is_encoded: bool) -> None:
        """Encoding a value in fixed precision asserts that it is finite, which is no way of meeting a gap."""
        self._is_encoded = is_encoded
        self._carried: dict[Any, frozenset[Column]] = {}  # for each value, the columns whose gaps it would have as NaN
        self._lost: dict[Column, str] = {}  # each with the first operator that loses them
        self._handled: set[Column] = set()

    def note(self, number: int, columns: Iterable[Column]) -> None:
        """This value is a dataset's tensor, or a view of one, with these of its columns that have gaps."""
        self._carried[number] = frozenset(columns)

    def follow(self, op: Operator, operation: Operation, used: Iterable[Any], results: Mapping[Any, Layout]) -> None:
        """`results` has what the operator makes and what it writes to."""
        columns = frozenset[Column]().union(*(self._carried.get(number, ()) for number in used))
        packet = op.packet.removesuffix("_")
        if not columns or packet.endswith("_like") or packet.startswith("new_"):
            return
        moves = op.views or op.relayouts or packet in MOVING or packet.endswith("_copy")
        keeps = (moves or op.pointwise) and packet not in _SWALLOWING
        if self._is_encoded and packet in ("isfinite", "eq"):
            self._lost = dict.fromkeys(sorted(columns), "fixed precision") | self._lost
        elif looks_for_gaps(operation):
            self._handled |= columns
        elif keeps and all(each.dtype.is_floating_point for each in results.values()):
            self._carried |= {number: columns | self._carried.get(number, frozenset()) for number in results}
        else:
            self._lost = dict.fromkeys(sorted(columns), op.packet) | self._lost

    def check(self, is_read: Callable[[Column], bool]) -> None:
        if lost := [column for column in self._lost if column not in self._handled and is_read(column)]:
            names = [name for dataset, name in lost if dataset == lost[0][0]]
            raise DatasetError(
                f"{shown(names)} of {lost[0][0]!r} {'has' if len(names) == 1 else 'have'} missing values (NaN), which "
                f"{self._lost[lost[0]]} would turn into NaN or a wrong number; skip them with nanmean or nansum, fill "
                "them with nan_to_num, mask them with isnan, or read only other columns"
            )
