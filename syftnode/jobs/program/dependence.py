"""Finds the numbers in a program's result that depend on only a few people, whatever the program's form.

People are dealt into groups, and the program runs with each group's rows altered in turn. A number that only a few
groups move is suspect, and those groups are halved until single people are left, whom `trials.py` then tries.
docs/requests.md says what this cannot find.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from syftnode.jobs.program import ranked
from syftnode.jobs.program.reruns import Alteration, Reruns
from syftnode.jobs.program.trials import Trials
from syftnode.protocol.errors import OperationError

# Each is the most that all the other groups may move a number, as a share of what the suspects do.
_STRICT, _LOOSE = 0.1, 0.35
_MOST_PAIRED = 2000  # numbers, among which those are looked for that nearly repeat each other
_NEARLY, _ROUGHLY = 0.98, 0.85  # as cosines
_FEWEST_PAIRED = 20  # people; among fewer, any two numbers may seem to differ by one, so they must agree exactly
_MOST_CONDITIONS, _MOST_COLUMNS = 8, 200  # that are tried for a number that no replacement moves
SCREENINGS = 5


class Finding(NamedTuple):
    outputs: tuple[int, ...]
    """One, or the two whose difference it is."""
    people: int


def groups_for(min_cell: int) -> int:
    return max(12, 2 * min_cell + 2)


def find(reruns: Reruns, min_cell: int, conditions: Callable[[], Iterable[np.ndarray]] = tuple) -> list[Finding]:
    """At most one for each output. `conditions` gives the masks of rows that the program makes on its way."""
    if reruns.people < min_cell:
        return [Finding((output,), reruns.people) for output in range(len(reruns.sizes))]
    search, found = _Search(reruns, min_cell - 1), dict[int, Finding]()
    for outputs, find_people in search.suspects():
        if not found.keys() & outputs and (people := find_people()):
            found |= dict.fromkeys(outputs, Finding(outputs, people))
    if len(found) < len(reruns.sizes):
        others = [(number, 1) for number in ranked.own_values(reruns)]
        others += _answers_about_few(reruns, min_cell - 1, search.unmoved, conditions) if search.unmoved.any() else []
        for number, people in others:
            output = int(np.searchsorted(np.cumsum(reruns.sizes), number, "right"))
            found.setdefault(output, Finding((output,), people))
    return list(dict.fromkeys(found.values()))


def _answers_about_few(
    reruns: Reruns, few: int, unmoved: np.ndarray, conditions: Callable[[], Iterable[np.ndarray]]
) -> Iterator[tuple[int, int]]:
    """Numbers and their people, as for a count of zero among those over 100, which replacing them leaves at zero.

    Changing one value of theirs moves it, and nobody else does.
    """
    chosen = {tuple(people) for mask in conditions() if 0 < len(people := reruns.people_in(mask)) <= few}
    for people in map(np.array, sorted(chosen, key=len)[:_MOST_CONDITIONS]):
        changes = (reruns.change(people, each) for each in islice(reruns.in_one_column(), 2 * _MOST_COLUMNS))
        own = np.zeros(len(unmoved))
        for change in changes:
            own = own if change is None else np.maximum(own, np.abs(change) * unmoved)
        trials = Trials(reruns, people, few, reruns.change)
        moved = np.flatnonzero(own > reruns.rounding(own[None])).tolist()
        yield from ((number, len(people)) for number in moved if trials.are_behind(number, own[number]))


def _norm(changes: Iterable[float]) -> float:
    return float(np.linalg.norm(list(changes)))


class _Search:
    def __init__(self, reruns: Reruns, few: int) -> None:
        self._reruns, self._few = reruns, few
        self._everybody = np.arange(reruns.people)
        edges = np.linspace(0, reruns.people, min(groups_for(few + 1), reruns.people) + 1).astype(int).tolist()
        self._groups = list(map(range, edges, edges[1:]))
        donors = [reruns.donor(self._everybody), reruns.donor(self._everybody)]
        self._alterations = [*donors, reruns.lowest, reruns.highest, reruns.nudged()]
        runs = [[reruns.change(np.array(group), each) for group in self._groups] for each in self._alterations]
        if sum(change is None for own in runs[:2] for change in own) > len(self._groups):
            raise OperationError("it fails when other rows are swapped in")
        screened = np.array([[reruns.lost if change is None else change for change in own] for own in runs])

        # What is examined is each number, and each near repeat less the right multiple of its twin.
        numbers = np.arange(len(reruns.result))
        by_donors = np.concatenate(screened[:2])
        self._rounding = reruns.rounding(by_donors)
        paired = np.where(np.abs(by_donors) > self._rounding, by_donors, 0)
        self.unmoved = np.count_nonzero(paired, 0) == 0
        first, second, multiple = _near_repeats(paired[:, :_MOST_PAIRED], reruns.people < _FEWEST_PAIRED)
        self._first, self._second = np.concatenate([numbers, first]), np.concatenate([numbers, second])
        self._multiple = np.concatenate([np.zeros(len(numbers)), multiple])
        self._screened = self._examined(screened)
        self._tolerance = self._tolerances()
        kept = self._tolerance.any(0)
        self._first, self._second, self._multiple = self._first[kept], self._second[kept], self._multiple[kept]
        self._screened, self._tolerance = self._screened[..., kept], self._tolerance[:, kept]
        self._of_range = cache(lambda people, at: self._moved(np.array(people), self._alterations[at]))
        self._trials = cache(lambda people, _: Trials(reruns, np.array(people), few, self._tried))

    def _examined(self, changes: np.ndarray) -> np.ndarray:
        rounding = self._rounding[self._first] + np.abs(self._multiple) * self._rounding[self._second]
        with np.errstate(invalid="ignore", over="ignore"):
            changes = np.nan_to_num(changes[..., self._first] - self._multiple * changes[..., self._second])
        return np.where(np.abs(changes) > rounding, changes, 0).clip(-1e150, 1e150)  # so that they can be squared

    def _tried(self, people: np.ndarray, alteration: Alteration) -> np.ndarray | None:
        change = self._reruns.change(people, alteration)
        return None if change is None else self._examined(change)

    def _moved(self, people: np.ndarray, alteration: Alteration) -> np.ndarray:
        change = self._tried(people, alteration)
        return np.abs(self._examined(self._reruns.lost) if change is None else change)

    def _tolerances(self) -> np.ndarray:
        """For each alteration and number, the share that narrowing down must keep to, or 0 if it is no suspect."""
        sizes = np.abs(self._screened)
        descending = np.sort(sizes, 1)[:, ::-1]
        top, rest = (np.linalg.norm(each, axis=1) for each in np.split(descending, [self._few], 1))
        tolerance = np.where(top[-1] > 0, _STRICT, _LOOSE) * np.ones_like(top)
        # A quantile's gradient is with one person too, but replacing that person's group does nothing unusual.
        replaced = np.linalg.norm(sizes[:2], axis=0)
        stands_out = np.take_along_axis(replaced, sizes[-1].argmax(0)[None], 0)[0] > 1.5 * np.median(replaced, 0)
        tolerance[-1] = _LOOSE * stands_out
        return tolerance * ((top > 0) & (rest <= tolerance * top))

    def suspects(self) -> Iterator[tuple[tuple[int, ...], Callable[[], int]]]:
        """Each suspect's outputs, and a function that counts the few people that it is about, or gives 0."""
        output_of = np.repeat(np.arange(len(self._reruns.sizes)), self._reruns.sizes)
        alterations, numbers = self._tolerance.nonzero()
        sizes = np.abs(self._screened[alterations, :, numbers])
        spread = sizes.sum(1) / sizes.max(1, initial=0)
        for at in np.lexsort([spread, self._multiple[numbers] != 0]).tolist():
            number, alteration = int(numbers[at]), int(alterations[at])
            outputs = tuple(sorted({int(output_of[each[number]]) for each in (self._first, self._second)}))
            yield outputs, lambda: self._count(number, alteration)  # noqa: B023 (it is called before the next)

    def _count(self, number: int, alteration: int) -> int:
        moved = self._narrow(number, alteration)
        people = tuple(sorted(each.start for each in moved))
        if not people or (self._multiple[number] and not self._moves_one_twin(number, np.array(people), alteration)):
            return 0
        # Among many medians or weights, some innocent number passes one trial by chance.
        trials = (self._trials(people, attempt) for attempt in range(2))
        return len(people) * all(each.are_behind(number, _norm(moved.values())) for each in trials)

    def _moves_one_twin(self, number: int, people: np.ndarray, alteration: int) -> bool:
        """A deviation and its square part ways at an outlier too, but the outlier moves both."""
        for each in (self._reruns.nudged(), self._alterations[alteration]):
            change = self._reruns.change(people, each)
            if change is not None:
                first, second = change[self._first[number]], self._multiple[number] * change[self._second[number]]
                if (larger := max(abs(first), abs(second))) > self._rounding[self._first[number]]:
                    return abs(first - second) > larger / 3
        return True

    def _narrow(self, number: int, alteration: int) -> dict[range, float]:
        """The few people who move the number under this alteration, each with how far. None do, if many do."""
        moved = dict(zip(self._groups, np.abs(self._screened[alteration, :, number]).tolist(), strict=True))
        rest, tolerance = [], self._tolerance[alteration, number]
        while True:
            order = sorted(moved, key=moved.__getitem__, reverse=True)
            # As few as will do, with room left for what later halvings put aside.
            count = next(
                (
                    n
                    for n in range(1, self._few)
                    if _norm(moved[each] for each in order[n:]) <= tolerance / 2 * moved[order[n - 1]]
                ),
                self._few,
            )
            rest += [moved[each] for each in order[count:]]
            moved = {each: moved[each] for each in order[:count] if moved[each]}
            if not moved or _norm(rest) > tolerance * _norm(moved.values()):
                return {}
            if all(len(each) == 1 for each in moved):
                return moved
            halves = (half for each in moved for half in (each[: len(each) // 2], each[len(each) // 2 :]) if half)
            moved = {half: float(self._of_range(half, alteration)[number]) for half in halves}


def _near_repeats(changes: np.ndarray, only_exact: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of numbers that move together, as sums with and without one person do, and the ratio of each pair."""
    changes = changes.clip(-1e150, 1e150) * (3 * np.count_nonzero(changes, 0) > len(changes))  # Many move them.
    directions = changes / np.maximum(np.linalg.norm(changes, axis=0), 1e-300)
    likeness = np.abs(directions.T @ directions)
    likeness[likeness > 1 - 1e-11] = 0  # A number less a multiple of itself tells nothing.
    nearest = enumerate(likeness.argmax(1).tolist()) if len(likeness) else ()
    pairs, ratios = [], []
    for pair in sorted({(min(pair), max(pair)) for pair in nearest if likeness[pair] > _ROUGHLY}):
        first, second = changes[:, pair].T
        quotients = first[second != 0] / second[second != 0]
        ratio = np.median(quotients)
        if (likeness[pair] > _NEARLY and not only_exact) or np.isclose(quotients, ratio, 1e-4, 0).mean() > 2 / 3:
            pairs.append(pair)
            ratios.append(ratio)
    first, second = np.array(pairs, int).reshape(-1, 2).T
    return first, second, np.array(ratios)
