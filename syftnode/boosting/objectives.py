"""What each objective makes of the trees' scores, as XGBoost defines it. Scores have a row for each tree of a round."""

import numpy as np

from syftnode.boosting.specs import BINARY, MULTICLASS, SQUARED, Objective


def expected(objective: Objective, scores: np.ndarray) -> np.ndarray:
    """The predicted value, or the probability of the event or of each class."""
    if objective == BINARY:
        return 1 / (1 + np.exp(-scores.clip(min=-700)))
    if objective == MULTICLASS:
        powers = np.exp(scores - scores.max(0))
        return powers / powers.sum(0)
    return scores


def derivatives(objective: Objective, scores: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The loss's gradients and curvatures. `targets` has each row's value, or its class's place."""
    found = expected(objective, scores)
    if objective == SQUARED:
        return found - targets, np.ones_like(found)
    if objective == BINARY:
        return found - targets, found * (1 - found)
    return found - (targets == np.arange(len(found))[:, None]), 2 * found * (1 - found)


def total_loss(objective: Objective, scores: np.ndarray, targets: np.ndarray) -> float:
    """The sum of the squared errors, or of the cross-entropies."""
    if objective == SQUARED:
        return float(np.square(scores - targets).sum())
    if objective == BINARY:
        return float((np.log(1 + np.exp(-np.abs(scores))) + np.maximum(scores, 0) - scores * targets).sum())
    shifted = scores - scores.max(0)
    return float(np.log(np.exp(shifted).sum(0)).sum() - shifted[targets, np.arange(len(targets))].sum())


def class_scores(objective: Objective, counts: np.ndarray) -> np.ndarray:
    """The scores that give each class its share of these rows."""
    logs = np.log(counts)
    return logs[1:] - logs[0] if objective == BINARY else logs - logs.mean()
