"""The metrics by name, and the tasks that each suits."""

from typing import Literal

from syftnode.protocol.checks import look_up
from syftnode.protocol.errors import TrainingError

Task = Literal["binary", "multiclass", "multilabel", "regression", "survival"]
Scores = Literal["logits", "log_probabilities", "probabilities"]

CLASSIFYING = ("binary", "multiclass", "multilabel")
RANKS = ("auc", "average_precision")
RATES = ("f1", "precision", "recall", "specificity")
CALIBRATION = ("calibration", "brier", "ece")
ERRORS = ("mae", "mse", "rmse", "r2")
TASKS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("accuracy", *RANKS, *CALIBRATION, *RATES, "confusion", "dice"), CLASSIFYING),
    **dict.fromkeys(ERRORS, ("regression",)),
    "concordance": ("survival",),
}
NAMES = tuple(TASKS)
TABLES = ("calibration", "confusion")
_LOWER = ("loss", "brier", "ece", "mae", "mse", "rmse")


def higher_is_better(name: str) -> bool:
    """For "loss" and for each metric that is one number."""
    look_up("metric", dict.fromkeys(("loss", *NAMES)), name)
    if name.lower() in TABLES:
        raise TrainingError(f"{name!r} is a table, so no round is best by it; use a number such as 'ece' or 'accuracy'")
    return name.lower() not in _LOWER
