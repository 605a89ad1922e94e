"""Harrell's concordance index, over the pairs within sites and across them."""

from typing import TYPE_CHECKING

import numpy as np

from syftnode.protocol.errors import TrainingError
from syftnode.training.metrics.batch import Batch
from syftnode.training.metrics.figures import Report
from syftnode.training.metrics.part import Part
from syftnode.training.metrics.sample import Sample, spread
from syftnode.training.metrics.words import WIDE, narrow, widen

if TYPE_CHECKING:
    from syftnode.training.metrics.measuring import Measuring

TIMES, RISKS = 96, 128
_GRID = 3, TIMES + 1, RISKS + 1  # events on a time's edge, events after it, and the censored
_SAMPLE = Sample(128)
_MOST_UNORDERED = 0.1  # If more of the pairs than this share a range of time, the edges have missed the times.


class Concordance(Part):
    """The first pass samples the events' times and risks, and the second counts rows on the grid that they make.

    A site adds what the grid gets wrong about its own pairs, so only pairs across sites are approximate.
    """

    length, edges = 2 * _SAMPLE.length, (TIMES, RISKS)
    second_length = int(np.prod(_GRID)) + 3 * WIDE

    def __init__(self, measuring: "Measuring") -> None:
        super().__init__(measuring)
        self._rows = [np.zeros((0, 3))]

    def leaves(self) -> list[str]:
        return [
            "The exact times of hundreds of events, and the model's exact risks for as many: at a small "
            "site, of all of them.",
            f"How many rows had an event, and how many were censored, in each cell of a grid of {TIMES} times by "
            f"{RISKS} risks that the requester chooses. Also this site's own concordance.",
            "Together these are close to a list of risks, times and outcomes without names. Someone who has the model "
            "and a person's inputs can work out their risk, and so learn whether they are here, their outcome, and "
            "roughly when it came.",
        ]

    def add(self, batch: Batch) -> None:
        if not np.isin(batch.truth[..., 1], (0, 1)).all():
            raise TrainingError("for 'concordance' each target is a time and then an event, which is 0 or 1")
        self._rows.append(np.concatenate([batch.truth, batch.values], -1).reshape(-1, 3) + 0.0)

    def first(self) -> np.ndarray:
        rows = np.concatenate(self._rows)
        times, _, risks = rows[rows[:, 1] == 1].T
        return np.concatenate([_SAMPLE.write(*np.unique(each, return_counts=True)) for each in (times, risks)])

    def question(self, first: np.ndarray) -> list[np.ndarray]:
        (times, shared), (risks, _) = map(_SAMPLE.read, first.reshape(2, -1))
        if len(times) > TIMES:  # Events at one time are no pair, which the grid can tell only on an edge.
            common = np.argsort(-shared)[: min(np.count_nonzero(shared), TIMES // 2)]
            times = np.union1d(times[common], spread(np.delete(times, common), TIMES - len(common)))
        # A few risks each get a range to themselves. An edge on one would else put it below the rest of its range.
        few = 2 * len(risks) <= RISKS
        risks = np.union1d(risks, np.nextafter(risks, np.inf)) if few else (risks[1:] + risks[:-1]) / 2
        return [spread(times, TIMES), spread(risks, RISKS)]

    def second(self, edges: list[np.ndarray]) -> np.ndarray:
        times, events, risks = np.concatenate(self._rows).T
        when, rank = (
            np.searchsorted(each, values, "right") for each, values in zip(edges, (times, risks), strict=True)
        )
        kind = np.where(events == 1, np.append(np.nan, edges[0])[when] != times, 2)
        grid = np.zeros(_GRID)
        np.add.at(grid, (kind, when, rank), 1)
        errors = np.append(_exact(times, events == 1, risks), 0) - _on_grid(grid)
        return np.concatenate([grid.ravel(), *map(widen, errors)])

    def read(self, first: np.ndarray, second: np.ndarray, report: Report) -> None:
        grid, errors = np.split(second, [-3 * WIDE])
        mended = np.array([narrow(each) for each in errors.reshape(3, WIDE)], np.float64)
        concordant, pairs, unordered = _on_grid(np.maximum(grid, 0).reshape(_GRID)) + mended
        sound = pairs > 0 and unordered <= _MOST_UNORDERED * pairs
        report.metrics["concordance"] = float(report.share(concordant, pairs)) if sound else np.nan


def _on_grid(grid: np.ndarray) -> np.ndarray:
    """The concordant pairs, the comparable ones, and those whose order in time is a guess."""
    on_edge, after, censored = grid
    everyone = grid.sum(0)
    later = everyone[::-1].cumsum(0)[::-1] - everyone
    # Within a range of time, each of two rows is taken to be the later one half of the time.
    concordant = pairs = 0.0
    for events, others in (on_edge, later + after + censored), (after, later + (after + censored) / 2):
        concordant += (events * (others.cumsum(1) - others / 2)).sum()
        pairs += events.sum(1) @ others.sum(1)
    selves = after.sum() / 2
    return np.array([concordant - selves / 2, pairs - selves, after.sum(1) @ (after + censored).sum(1) / 2 - selves])


def _exact(times: np.ndarray, events: np.ndarray, risks: np.ndarray) -> np.ndarray:
    """The concordant pairs, with half of those of equal risk, and the comparable ones.

    An event is compared with all who outlast it, including those censored at the same time.
    """
    order = 2 * np.unique(times, return_inverse=True)[1] + ~events
    ranks = np.unique(risks, return_inverse=True)[1]
    own, by_time = ranks[events], np.argsort(order)
    start = np.searchsorted(order[by_time], order[events], "right")
    stop, ranks = np.full(len(start), len(order)), ranks[by_time]
    pairs, lower = (stop - start).sum(), 0
    # A wavelet matrix: each bit narrows every event's span to the rows whose ranks agree with its own so far.
    for bit in reversed(range(int(ranks.max(initial=0)).bit_length())):
        clear, mine = ranks >> bit & 1 == 0, own >> bit & 1 == 1
        before = np.append(0, clear.cumsum())
        lower += (before[stop] - before[start])[mine].sum()
        start, stop = (np.where(mine, before[-1] + end - before[end], before[end]) for end in (start, stop))
        ranks = np.append(ranks[clear], ranks[~clear])
    return np.array([lower + (stop - start).sum() / 2, pairs])
