"""Sets of one site's rows: a cohort, and the groups that it is split into.

Each comes in two forms. `rows` is the real one. `asked` is what it would be if every gap had another person's value.
Two requests whose `asked` sets nearly agree were written so by their author, and the later one is held. If only their
real rows nearly agree, that is the gaps' doing, and a few more people are set aside instead.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from syftnode.datasets.expressions import CONDITIONS, CONSTANTS, Expr
from syftnode.datasets.frames import Frame, Labels, gaps_of, mixed, word_of
from syftnode.protocol.names import fold


class FilledFrame(Frame):
    """The same table, with each gap filled from another row, which a secret picks."""

    def __init__(self, real: Frame, keys: np.ndarray, secret: bytes) -> None:
        super().__init__(real.rows)
        self._real, self._keys, self._secret = real, keys, secret

    def _load(self, name: str) -> np.ndarray | Labels:
        values = self._real.column(name)
        gaps = gaps_of(values)
        if not gaps.any() or gaps.all():
            return values
        ranks, known = mixed(self._keys, word_of(self._secret, "fill", fold(name))), np.flatnonzero(~gaps)
        known = known[np.argsort(ranks[known])]
        # The next row by rank, so that a new version changes few of the choices.
        sources = np.arange(len(gaps))
        sources[gaps] = known[ranks[known].searchsorted(ranks[gaps]) % len(known)]
        return Labels(values.codes[sources], values.levels) if isinstance(values, Labels) else values[sources]


class Selection(NamedTuple):
    rows: np.ndarray
    asked: np.ndarray
    gaps: Mapping[str, np.ndarray]
    """For each column that makes the two differ, the rows that lack it."""
    unsplit: np.ndarray
    """`asked`, without its splits by person. Nobody knows who is in those, so this is what is remembered."""

    def within(self, group: "Group") -> "Selection":
        return Selection(self.rows & group.rows, self.asked & group.asked, self.gaps, self.unsplit & group.asked)

    def without(self, others: np.ndarray) -> "Selection":
        return self._replace(rows=self.rows & ~others)


class Group(NamedTuple):
    words: str
    rows: np.ndarray
    asked: np.ndarray


class Split(NamedTuple):
    """A division of the rows into groups. A row with a negative code is in none."""

    names: Sequence[str]
    """Each group, in words for the steward."""
    codes: np.ndarray
    asked: np.ndarray
    is_plain: bool = True
    """Whether it is by one column's own values."""
    has_edges: bool = False
    """Whether the requester chose the edges between its groups."""
    is_natural: bool = True
    """As the function of that name says."""

    @classmethod
    def whole(cls, size: int) -> "Split":
        codes = np.zeros(size, np.intp)
        return cls(["the cohort"], codes, codes)

    def groups(self) -> Iterator[Group]:
        return (Group(name, self.codes == at, self.asked == at) for at, name in enumerate(self.names))

    def is_usual_beside(self, other: "Split") -> bool:
        """Whether the requester cannot have made their groups overlap in one chosen person."""
        return self.is_plain and other.is_plain and (self.is_natural or other.is_natural)

    def crossed(self, other: "Split") -> "Split":
        def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return np.where((first < 0) | (second < 0), -1, first * len(other.names) + second)

        names = [f"{first} and {second}" for first in self.names for second in other.names]
        flags = (
            self.is_plain and other.is_plain,
            self.has_edges or other.has_edges,
            self.is_natural and other.is_natural,
        )
        return Split(names, joined(self.codes, other.codes), joined(self.asked, other.asked), *flags)


def is_plain(expr: Expr) -> bool:
    """Whether it is one column, perhaps relabelled, binned, or compared with constants."""
    allowed = (*CONDITIONS, *CONSTANTS, "column", "site", "recode", "cut", "year")
    return len(set(map(fold, expr.columns))) <= 1 and all(each.op in allowed for each in expr.nodes())


def is_natural(expr: Expr) -> bool:
    """Whether it is plain, and divides people by no number of the requester's choosing."""
    return is_plain(expr) and not any(each.op in ("number", "date") for node in expr.nodes() for each in node.args)


def first_rows(chosen: np.ndarray, order: np.ndarray, people: np.ndarray) -> np.ndarray:
    """Of the chosen rows, each person's with the lowest value. Gaps come last, and ties go to the earlier row."""
    places = np.flatnonzero(chosen)
    places = places[np.lexsort((order[places], people[places]))]
    first = np.zeros(len(chosen), bool)
    first[places[np.diff(people[places], prepend=-1) != 0]] = True
    return first
