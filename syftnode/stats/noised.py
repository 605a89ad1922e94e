"""Counts, summaries and tables under differential privacy. Each site adds its own noise, for its own people.

No disclosure rule applies, and nothing here fails or branches on a row's values, so the noise alone protects them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from syftnode.datasets.expressions import Expr
from syftnode.privacy.people import at_most_each
from syftnode.privacy.queries import noised
from syftnode.protocol.errors import AnalysisError
from syftnode.stats import specs as s
from syftnode.stats.guard import Guard
from syftnode.stats.levels import Grouping
from syftnode.stats.rounds import Rounds, Sum
from syftnode.stats.summaries import QUARTILES, bins_of

_GRID = 1 << 20  # steps from the middle of a value's bounds to each of them
_BINS = 32  # for quartiles
_POWERS = 2.0 ** np.arange(-20, 44)
_OCTAVES = np.array([-np.inf, *-_POWERS[::-1], 0, *_POWERS, np.inf])
_BOUNDS_SHARE, _QUARTILES_SHARE = 0.3, 0.25
_FALSE_BOUND = 1e-6  # the chance that noise alone makes one octave look occupied


class Noised(NamedTuple):
    groupings: list[Grouping]
    values: np.ndarray
    margins: np.ndarray
    """The noise in each value is within this in 95 runs of 100. It is NaN where that is not known."""
    bounds: tuple[tuple[float, float], ...] = ()


def noise_bound(sites: int, chance: float) -> float:
    """The size that the sum of so many draws of Laplace noise, of scale 1, exceeds with that chance."""
    step, points = 1 / 32, 1 << 14
    spectrum = (1 + (2 * np.pi * np.fft.rfftfreq(points, step)) ** 2) ** -float(sites)
    beyond = 2 * np.fft.irfft(spectrum)[: points // 2][::-1].cumsum()[::-1]
    return float(np.argmax(beyond < chance) * step)


class _Asker:
    def __init__(self, spec: s.Spec, noise: s.Noise) -> None:
        self._noise, self._sites = noise, len(spec.sites)

    def _rows(self, guard: Guard) -> np.ndarray:
        places, people = np.flatnonzero(guard.table.cohort(guard.steps)), guard.table.people
        return places if people is None else places[at_most_each(people[places], self._noise.max_rows)]

    def ask(
        self, totals: Callable[[Guard, np.ndarray], np.ndarray], each_row: int, share: float
    ) -> Rounds[tuple[np.ndarray, float]]:
        """One row changes the totals by at most `each_row` in all. Also gives the scale of each site's noise."""
        sensitivity, epsilon = each_row * self._noise.max_rows, self._noise.epsilon * share * (1 - 1e-9)

        def own(guard: Guard) -> list[int]:
            return noised(totals(guard, guard.kept(self._rows)).astype(np.int64).tolist(), sensitivity, epsilon)

        return (yield Sum(own)), sensitivity / epsilon

    def counts(
        self, codes: Callable[[Guard], np.ndarray], size: int, share: float = 1
    ) -> Rounds[tuple[np.ndarray, float]]:
        def totals(guard: Guard, rows: np.ndarray) -> np.ndarray:
            own = codes(guard)[rows]
            return np.bincount(own[(own >= 0) & (own < size)], minlength=size)

        return (yield from self.ask(totals, 1, share))

    def margin(self, scale: float, chance: float = 0.05) -> float:
        return scale * noise_bound(self._sites, chance)

    def bounds(self, value: Expr, share: float) -> Rounds[tuple[float, float]]:
        """Powers of two, just beyond those between which clearly many values lie."""
        counts, scale = yield from self.counts(
            lambda g: bins_of(g.frame.numbers(value), _OCTAVES), len(_OCTAVES) - 1, share
        )
        if not len(occupied := np.flatnonzero(counts[2:-2] > self.margin(scale, _FALSE_BOUND)) + 2):
            raise AnalysisError(f"there are too few rows to find the range of {value} with this epsilon; pass bounds=")
        low, high = _OCTAVES[occupied[0] - 1], _OCTAVES[occupied[-1] + 2]
        return (0.0 if _OCTAVES[occupied[0]] >= 0 else float(low)), float(high)

    def summary(
        self, value: Expr, by: Grouping | None, bounds: tuple[float, float], share: float
    ) -> Rounds[np.ndarray]:
        """The figures and their margins. Values beyond the bounds count as the bound."""
        middle, half, groups = sum(bounds) / 2, (bounds[1] - bounds[0]) / 2, len(by.levels) if by else 1

        def placed(guard: Guard) -> tuple[np.ndarray, np.ndarray]:
            codes = by.codes(guard.frame) if by else np.zeros(guard.table.size, np.intp)
            return codes, ((guard.frame.numbers(value) - middle) / half).clip(-1, 1)

        def moments(guard: Guard, rows: np.ndarray) -> np.ndarray:
            codes, shares = (each[rows] for each in placed(guard))
            known = ~np.isnan(shares)
            parts = np.nan_to_num([known, ~known, shares, 2 * shares**2 - 1]) * _GRID
            whole = np.rint(parts).astype(np.int64)
            return np.array([whole[:, codes == at].sum(1) for at in range(groups)]).T.ravel()

        def cells(guard: Guard) -> np.ndarray:
            codes, shares = placed(guard)
            bins = bins_of(shares, np.linspace(-1, 1, _BINS + 1))
            return np.where((codes < 0) | (bins < 0), -1, codes * _BINS + bins)

        totals, scale = yield from self.ask(moments, 3 * _GRID, share * (1 - _QUARTILES_SHARE))
        spread, _ = yield from self.counts(cells, groups * _BINS, share * _QUARTILES_SHARE)
        (counts, missing, sums, squares), margin = totals.reshape(4, groups) / _GRID, self.margin(scale) / _GRID
        sizes = np.where(counts > max(margin, 1), counts, np.nan)
        means = (sums / sizes).clip(-1, 1)
        deviations = np.sqrt(((squares / sizes + 1) / 2 - means**2).clip(0, 1))
        below = np.maximum.accumulate(np.pad(spread.reshape(groups, _BINS).cumsum(1), ((0, 0), (1, 0))), 1)
        quartiles = np.array(
            [np.interp(each[-1] * np.array(QUARTILES), each, np.linspace(-1, 1, _BINS + 1)) for each in below]
        )
        figures = [counts.round().clip(0), missing.round().clip(0), middle + half * means, half * deviations]
        figures += list(middle + half * np.where(np.isnan(sizes), np.nan, quartiles.T))
        margins = np.full((len(figures), groups), np.nan)
        margins[:2], margins[2] = margin + 0.5, half * margin * (1 + np.abs(means)) / sizes
        return np.array([figures, margins])


def answer(spec: s.Spec, noise: s.Noise) -> Rounds[Noised]:
    asker, found = _Asker(spec, noise), []
    shape: tuple[int, ...] = (1,)
    codes: Callable[[Guard], np.ndarray] = lambda guard: np.zeros(guard.table.size, np.intp)  # noqa: E731
    match spec.analysis:
        case s.Describe(values, by, given):
            found, columns, ranges = [Grouping(by, noise.levels[0])] if by else [], [], []
            for value, bounds in zip(values, given, strict=True):
                share = (1 if bounds else 1 - _BOUNDS_SHARE) / len(values)
                ranges.append(bounds or (yield from asker.bounds(value, _BOUNDS_SHARE / len(values))))
                columns.append((yield from asker.summary(value, found[0] if by else None, ranges[-1], share)))
            figures, margins = np.stack(columns, 1)
            return Noised(found, figures, margins, tuple(ranges))
        case s.Histogram(value, edges):
            codes, shape = (
                lambda guard: bins_of(guard.frame.numbers(value), np.array(edges)),
                (len(np.array(edges)) - 1,),
            )
        case s.Crosstab(index, columns):
            down, across = found = list(map(Grouping, (index, columns), noise.levels))
            shape = len(down.levels), len(across.levels)

            def codes(guard: Guard) -> np.ndarray:
                first, second = down.codes(guard.frame), across.codes(guard.frame)
                return np.where((first < 0) | (second < 0), -1, first * len(across.levels) + second)

    counts, scale = yield from asker.counts(codes, math.prod(shape))
    return Noised(found, counts.clip(0).reshape(shape), np.full(shape, asker.margin(scale) + 0.5))
