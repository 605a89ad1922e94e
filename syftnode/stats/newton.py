"""Maximises a likelihood whose derivatives are sums over the sites, on standardised columns."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from syftnode.privacy.disclosure import has_dominant_weights
from syftnode.protocol.errors import AnalysisError
from syftnode.protocol.names import listed
from syftnode.stats.guard import Guard
from syftnode.stats.rounds import Rounds, Sum

MAX_STEPS = 60
_CONVERGED = 1e-9  # the largest change of a standardised coefficient
_FLAT = 1e-7  # a gain in likelihood that is too small to explain a step that does not shrink
_COLLINEAR = 1e-10  # of a column's variance, the share that the earlier ones do not explain
_LONGEST_STEP = 3.0  # the root mean square of the change in the linear predictor
_STEEP = 3.0  # its deviation
_BLOCK = 8192


class Derivatives(NamedTuple):
    likelihood: float
    gradient: np.ndarray
    information: np.ndarray


Derive = Callable[[Guard, np.ndarray], Derivatives | None]
"""None says that the point predicts this site's outcomes nearly without error."""


def weighted_gram(matrix: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Of a matrix with a row for each column. It goes by blocks, which fit the cache."""
    total = np.zeros((len(matrix), len(matrix)))
    for start in range(0, matrix.shape[1], _BLOCK):
        block = matrix[:, start : start + _BLOCK]
        total += (block if weights is None else block * weights[start : start + _BLOCK]) @ block.T
    return total


def is_narrow(guard: Guard, rows: np.ndarray, weights: np.ndarray, predictor: np.ndarray) -> bool:
    """Whether a step's sums rest on one or two people, or on a sharp line between people."""
    if guard.min_cell == 1 or not len(weights):
        return False
    is_sharp = predictor.std() > _STEEP and not weights.sum() > guard.min_cell / 4
    return is_sharp or has_dominant_weights(weights, guard.table.people_in(rows))


def hold_step(guard: Guard) -> None:
    guard.hold("The coefficients of a step of the fit are so extreme that its sums rest on one or two people.")


def check_rank(names: Sequence[str], information: np.ndarray, within: str, usual: float) -> None:
    """`usual` is about the information that a column has, if it varies at all."""
    factor, floor = np.zeros_like(information), _COLLINEAR * max(usual, information.diagonal().max())
    for at, name in enumerate(names):
        shared = np.linalg.solve(factor[:at, :at], information[:at, at])
        if not (rest := information[at, at] - shared @ shared) > max(_COLLINEAR * information[at, at], floor * 1e-3):
            weights = np.abs(np.linalg.solve(factor[:at, :at].T, shared)) * (information[at, at] > floor)
            others = [names[each] for each in np.flatnonzero(weights > 1e-6).tolist()]
            cause = f"follows from {listed(others)}" if others else "has one value in this cohort"
            raise AnalysisError(f"the term {name} {cause}{within}, so it has no effect of its own; leave it out")
        factor[at, :at], factor[at, at] = shared, rest**0.5


def _separation(names: Sequence[str], direction: np.ndarray) -> AnalysisError:
    sizes = np.where([name != "Intercept" for name in names], np.abs(direction), 1e-300)
    terms = listed(names[at] for at in np.argsort(-sizes) if sizes[at] >= 0.2 * sizes.max())
    return AnalysisError(
        f"{terms} separates the outcomes, so the estimate is infinite; leave that out, or merge levels with recode()"
    )


def maximise(
    names: Sequence[str],
    start: np.ndarray,
    derive: Derive,
    metric: np.ndarray | None,
    within: str = "",
    usual: float = 1,
) -> Rounds[tuple[np.ndarray, Derivatives]]:
    """`metric` is the mean of the columns' products, by which steps are kept short. None leaves them whole."""
    upper, size = np.triu_indices(len(start)), len(start)

    def ask(point: np.ndarray) -> Rounds[Derivatives]:
        def own(guard: Guard) -> np.ndarray:
            if (found := derive(guard, point)) is None:
                return np.append(1, np.zeros(1 + size + len(upper[0])))
            flat = np.concatenate([[0, found.likelihood], found.gradient, found.information[upper]])
            return flat if (np.abs(flat) < 1e60).all() else np.append(0, np.full(len(flat) - 1, np.nan))

        totals = yield Sum(own)
        if totals[0]:
            raise _separation(names, point)
        information = np.zeros((size, size))
        information[upper] = information.T[upper] = totals[2 + size :]
        return Derivatives(totals[1], totals[2 : 2 + size], information)

    point, here = start, (yield from ask(start))
    if np.isnan(here.likelihood):
        raise AnalysisError("the likelihood overflows at the start; scale the columns down")
    check_rank(names, here.information, within, usual)
    step, last, halved = np.zeros(size), np.inf, False
    for _ in range(MAX_STEPS):
        if not halved:
            try:
                step = np.linalg.solve(here.information, here.gradient)
            except np.linalg.LinAlgError:
                raise _separation(names, step) from None
            longest, scale = np.abs(step).max(), max(1, np.abs(point).max())
            is_stuck = here.gradient @ step < _FLAT and longest > last / 2
            if longest < _CONVERGED * scale or (is_stuck and longest < 1e-6 * scale):  # Rounding allows no better.
                return point + step, here
            if is_stuck:
                raise _separation(names, step)
            last = longest
            step = step if metric is None else step / max(1, (step @ metric @ step) ** 0.5 / _LONGEST_STEP / scale)
        there = yield from ask(point + step)
        if halved := not there.likelihood >= here.likelihood - 1e-9 * (1 + abs(here.likelihood)):
            step = step / 2
        else:
            point, here = point + step, there
    raise AnalysisError(
        f"the fit did not converge in {MAX_STEPS} steps, and {names[int(np.abs(step).argmax())]} was changing most; "
        "leave that out, or transform it"
    )
