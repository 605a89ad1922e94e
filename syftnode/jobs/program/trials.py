"""Tries whether some suspects are behind a number in a program's result. They are if either holds:

- It stays as it is when everybody else is replaced by one row. That finds masks, indices and differences.
- They move it far more than everybody else does, both by a small nudge and by being replaced. That finds one person's
  standardised value or prediction. A median has one person's gradient, but replacing others moves it as much.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from syftnode.jobs.program.reruns import Alteration, Reruns

_UNMOVED = 0.05  # of what the suspects move it
_DOMINANCE = 4  # for one person: 94% of the variation, about as for an analysis
_DRAWS = 4  # of each random check

Change = Callable[[np.ndarray, Alteration], np.ndarray | None]
_Check = Callable[[], np.ndarray | None]


class Trials:
    """Each run serves all numbers, and is made only when it is needed. One that fails is no sign of innocence."""

    def __init__(self, reruns: Reruns, people: np.ndarray, few: int, change: Change) -> None:
        others = reruns.others(people)
        everybody, peers = np.concatenate([people, others]), reruns.some(others, len(people))

        def drawn(altered: np.ndarray, make: Callable[[], Alteration]) -> _Check:
            def check() -> np.ndarray | None:
                squares = [each**2 for each in (change(altered, make()) for _ in range(_DRAWS)) if each is not None]
                return np.sqrt(np.mean(squares, 0)) if squares else None

            return cache(check)

        def apart(altered: np.ndarray, *pairs: tuple[Alteration, Alteration | None]) -> _Check:
            """The largest difference within a pair. None stands for the real rows."""

            def check() -> np.ndarray | None:
                gaps = []
                for first, second in ((change(altered, a), change(altered, b) if b else 0) for a, b in pairs):
                    if first is None or second is None:
                        return None
                    gaps.append(np.abs(first - second))
                return np.max(gaps, 0)

            return cache(check)

        extremes, marks = (reruns.highest, reruns.lowest), (reruns.highest, reruns.gappy)
        self._dominance = _DOMINANCE * len(people) ** 0.5
        self._replaced = drawn(people, lambda: reruns.donor(others))
        self._others_replaced = drawn(others, lambda: reruns.donor(others))
        self._others_resampled = drawn(others, lambda: reruns.resampled(others))
        if len(others) <= 2 * few:  # A handful may be so alike that drawing from them changes nothing.
            self._others_replaced = self._others_resampled = apart(others, extremes)
        self._nudged, self._others_nudged = drawn(people, reruns.nudged), drawn(others, reruns.nudged)
        self._unlinked = apart(everybody, *((reruns.unlinked(each), None) for each in extremes * 2))
        self._by_position = apart(
            everybody, *((reruns.marking(people, each), reruns.marking(others, each, people)) for each in marks)
        )
        self._by_peers = apart(peers, extremes, marks)

    def are_behind(self, number: int, found: float) -> bool:
        """`found` is how far they moved it when they were found."""

        def size(check: _Check, if_failed: float) -> float:
            sizes = check()
            return if_failed if sizes is None else float(sizes[number])

        own = max(found, size(self._replaced, 0))
        resampled = size(self._others_resampled, 0)
        # Among strangers, the middle person of a subgroup is still its median, so the others are also drawn anew.
        is_behind = own >= _DOMINANCE * resampled and (
            size(self._others_replaced, resampled) <= _UNMOVED * own
            or (
                own >= self._dominance * resampled
                and size(self._nudged, np.inf) >= self._dominance * size(self._others_nudged, 0)
            )
        )
        # The mean of a rare flag tells how many have it, and neither who nor anything else of them. Anybody adds to
        # such a tally, unlike a maximum.
        return is_behind and not (
            all(size(check, np.inf) <= 1e-3 * own for check in (self._unlinked, self._by_position))
            and size(self._by_peers, 0) > _UNMOVED * own
        )
