"""The loss and the metrics of a cohort, pooled over the sites. Only the figures leave, and never the sums."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from syftnode.boosting.exchange import Sums
from syftnode.boosting.objectives import total_loss
from syftnode.boosting.specs import BINARY, MULTICLASS, Objective
from syftnode.protocol.errors import AnalysisError, TrainingError
from syftnode.training.metrics import Measuring, Pooling, Tally, higher_is_better
from syftnode.training.metrics.names import TABLES, TASKS

_METRICS = ", ".join(name for name in TASKS if name not in (*TABLES, "dice", "concordance"))


def measuring_of(objective: Objective, names: Sequence[str], trees_in_round: int) -> Measuring:
    """Raises if a metric does not suit the objective, or is a table, whose cells could be small."""
    try:
        for name in names:
            if name not in TASKS:
                raise AnalysisError(f"there is no metric {name!r}; the loss is always given, and others are {_METRICS}")
            higher_is_better(name)
        if objective == MULTICLASS:
            return Measuring.of(names, (trees_in_round,), (), class_axis=1)
        return Measuring(tuple(names), *(("binary", 2) if objective == BINARY else ("regression", 1)))
    except TrainingError as error:
        raise AnalysisError(str(error)) from None


def figures(
    objective: Objective, names: Sequence[str], scores: np.ndarray, targets: np.ndarray, is_thin: bool = False
) -> Sums[dict[str, float]]:
    """The loss, and these metrics. They are NaN if a class is thin, since they would be about its few people."""
    loss = np.array([total_loss(objective, scores, targets), len(targets)])
    if is_thin or not names:
        ((total, rows),) = yield [loss]
        return {"loss": float(total / rows), **dict.fromkeys(names, math.nan)}
    measuring = measuring_of(objective, names, len(scores))
    tally, pooling, second = Tally(measuring), Pooling(measuring), None
    tally.add(torch.from_numpy(scores.T if objective == MULTICLASS else scores[0]), torch.from_numpy(targets))
    (total, rows), first = yield [loss, tally.first()]
    if measuring.has_second_pass:
        (second,) = yield [tally.second(pooling.question(first))]
    found = pooling.figures(first, second).metrics
    return {"loss": float(total / rows), **{name: float(found[name]) for name in names}}
