"""Settles, from pooled counts and sums, what is predicted, and the scores that the first tree starts from."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from syftnode.boosting.exchange import Sums
from syftnode.boosting.objectives import class_scores
from syftnode.boosting.people import Census
from syftnode.boosting.rows import Chosen
from syftnode.boosting.specs import BINARY, SQUARED, Forest, Spec
from syftnode.protocol.errors import AnalysisError


class Aim(NamedTuple):
    forest: Forest
    """It has no trees yet."""
    targets: dict[str, np.ndarray]
    """By cohort, each row's value, or its place in the forest's classes."""
    spread: float
    """At least the root mean square of the gradients."""
    thin: frozenset[str] = frozenset()
    """The cohorts in which some class has fewer people than the smallest group, but not none."""


def _numbers(chosen: Mapping[str, Chosen], census: Census) -> Sums[Aim]:
    values = chosen["train"].targets
    (total,) = yield [values.sum(keepdims=True)]
    base = float(np.float32(total[0] / census.rows))
    (squares,) = yield [np.square(values - base).sum(keepdims=True)]
    targets = {name: each.targets for name, each in chosen.items()}
    return Aim(Forest(SQUARED, (), [base], []), targets, math.sqrt(squares[0] / census.rows) or 1.0)


def _classes(spec: Spec, chosen: Mapping[str, Chosen], census: Census) -> Sums[Aim]:
    levels, target, objective = spec.target.levels or (0.0, 1.0), spec.target.value, spec.objective or BINARY
    codes = {name: each.targets.astype(np.intp) for name, each in chosen.items()}
    people = [[chosen[name].count(own == at) for at in range(len(levels))] for name, own in codes.items()]
    rows, counts = yield [np.bincount(codes["train"], minlength=len(levels)), np.array(people)]
    thin = frozenset(name for name, own in zip(codes, counts, strict=True) if own[own < census.min_cell].any())
    if "train" in thin or np.count_nonzero(rows) < 2:
        raise AnalysisError(
            f"{target} needs two classes or more among the training rows, each with at least {census.min_cell} people "
            "over all sites; widen the cohort, or merge classes with recode()"
        )
    if counts[:, rows == 0].any():
        raise AnalysisError(f"{target} has a class that no training row has; use the same where() for every cohort")
    places, present = (rows > 0).cumsum() - 1, tuple(each for each, n in zip(levels, rows, strict=True) if n)
    base = class_scores(objective, rows[rows > 0]).astype(np.float32).tolist()
    return Aim(Forest(objective, present, base, []), {name: places[own] for name, own in codes.items()}, 1.0, thin)


def settle(spec: Spec, chosen: Mapping[str, Chosen], census: Census) -> Sums[Aim]:
    are_numbers = spec.objective == SQUARED
    if spec.objective is None:
        (others,) = yield [np.array([sum(not np.isin(each.targets, (0, 1)).all() for each in chosen.values())])]
        are_numbers = bool(others[0])
    return (yield from _numbers(chosen, census) if are_numbers else _classes(spec, chosen, census))
