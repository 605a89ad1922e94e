"""What a job measures. It is part of the job's spec."""

import math
from collections.abc import Sequence
from typing import Any, Self, get_args

import torch
from msgspec import Struct

from syftnode.protocol.checks import check_number, check_whole, look_up
from syftnode.protocol.errors import TrainingError
from syftnode.training.evaluation import MAX_CONFUSION_CLASSES, read_labels
from syftnode.training.metrics.calibration import Calibration
from syftnode.training.metrics.concordance import Concordance
from syftnode.training.metrics.counts import Counts
from syftnode.training.metrics.dice import Dice
from syftnode.training.metrics.errors import BoundedErrors, Errors
from syftnode.training.metrics.names import CALIBRATION, CLASSIFYING, ERRORS, RANKS, RATES, TASKS, Scores, Task
from syftnode.training.metrics.part import Part
from syftnode.training.metrics.ranking import CoarseRanking, Ranking
from syftnode.training.metrics.rows import People, Rows

MAX_CLASSES = 2**20
MAX_COLUMNS = 256
"""The most classes, labels or targets for the metrics that have a long vector for each."""
_MAX_IGNORED = 1024
_MODELS = {
    "binary": "tells two classes apart",
    "multiclass": "chooses one of several classes",
    "multilabel": "says yes or no to each of several labels",
    "regression": "predicts numbers, to judge by its loss and its targets",
    "survival": "gives a risk for a time and an event",
}


class Measuring(Struct, frozen=True, forbid_unknown_fields=True):
    names: tuple[str, ...]
    task: Task
    classes: int = 1
    """How many classes, labels or numeric targets there are."""
    class_axis: int | None = None
    """The dimension of a batch's output that they lie along. None if each target has one output."""
    scores: Scores = "logits"
    ignored: tuple[int, ...] = ()
    dense: bool = False
    """Whether a row has a target for each pixel or token."""
    noised: bool = False
    bounds: tuple[float, float] | None = None
    """Under noise, what numeric outputs and targets are clipped to."""

    def __post_init__(self) -> None:
        look_up("task", _MODELS, self.task)
        if self.task not in _MODELS or self.scores not in get_args(Scores):
            raise TrainingError(f"a model's scores are one of {', '.join(get_args(Scores))}, and a task is lower-case")
        low, high = {"binary": (2, 2), "survival": (1, 1), "multiclass": (3, MAX_CLASSES)}.get(
            self.task, (1, MAX_CLASSES)
        )
        check_whole("the number of classes, labels or targets", self.classes, low, high)
        if self.class_axis is not None:
            check_whole("the class axis", self.class_axis, 1, 16)
        elif self.task != "binary" and self.classes > 1:
            raise TrainingError("several classes, labels or targets need a class axis")
        check_whole("the number of ignored labels", len(self.ignored), 0, _MAX_IGNORED)
        for label in self.ignored:
            check_whole("an ignored label", label, -(2**63), 2**63 - 1)
        for name in self.names:
            self._check_suits(name)
        if len(set(self.names)) != len(self.names):
            raise TrainingError("a metric is named twice")
        if self.bounds is not None:
            for bound in self.bounds:
                check_number("a bound", bound, -1e30, 1e30)
            if len(self.bounds) != 2 or not self.bounds[1] - self.bounds[0] > 1e-30:
                raise TrainingError("bounds are a lowest and a highest target, in that order")
        if self.noised and not self.names and self.task not in CLASSIFYING:
            raise TrainingError("under differential privacy there is no loss to validate by; ask for a metric")

    def _check_suits(self, name: str) -> None:
        look_up("metric", TASKS, name)
        if self.task not in TASKS.get(name, ()):
            suited = ", ".join(each for each, tasks in TASKS.items() if self.task in tasks and each != "dice")
            hint = ", and needs one output, and targets of a time and an event" if name == "concordance" else ""
            raise TrainingError(f"{name!r} does not suit a model that {_MODELS[self.task]}{hint}; choose from {suited}")
        if name == "dice" and not self.dense:
            raise TrainingError("'dice' compares masks, and these targets are one for each row; use 'f1'")
        limit = MAX_COLUMNS if name in (*RANKS, *ERRORS) else MAX_CLASSES
        if self.classes > (limit := MAX_CONFUSION_CLASSES if name == "confusion" else limit):
            raise TrainingError(f"{name!r} is for at most {limit} classes or labels, and the model has {self.classes}")
        if self.noised and name == "concordance":
            raise TrainingError("'concordance' is about pairs of people, and has no differentially private form here")
        if self.noised and name in ERRORS and self.bounds is None:
            raise TrainingError(
                f"one person can move {name!r} by any amount, so under differential privacy it needs "
                "bounds=(lowest, highest) for the targets"
            )

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        output_shape: Sequence[int],
        target_shape: Sequence[int],
        *,
        cutoff: float | None = None,
        class_axis: int | None = None,
        ignored: Sequence[int] = (),
        labels: Sequence[int] | None = None,
        scores: Scores | None = None,
        example: torch.Tensor | None = None,
        noised: bool = False,
        bounds: Sequence[float] | None = None,
    ) -> Self:
        """The shapes are one row's. `cutoff`, `class_axis` and `ignored` are those of `TrainingSpec`.

        `labels` are the values that the targets are known to take. `scores` says what the outputs are, where the loss
        does not show it. `example` is the model's output for a batch of any rows, and shows whether it ends in a
        softmax.
        """
        asked = [names] if isinstance(names, str) else list(names)
        for name in asked:
            look_up("metric", TASKS, name)
        asked = list(dict.fromkeys(name.lower() for name in asked))
        shape, targets = tuple(output_shape), math.prod(target_shape)
        form: dict[str, Any]
        if class_axis is not None and 0 < class_axis <= len(shape) and _scores_classes(shape, class_axis, targets):
            classes = shape[class_axis - 1]
            form = {"task": "binary" if classes == 2 else "multiclass", "classes": classes, "class_axis": class_axis}
            form |= {"dense": targets > 1, "scores": scores or _kind_of(example, class_axis)}
        elif math.prod(shape) == targets and (cutoff is not None or scores is not None):
            if cutoff not in (None, 0, 0.5):
                raise TrainingError("the cutoff of a binary model is 0 for logits or 0.5 for probabilities")
            form = _yes_or_no(shape, "dice" in asked) | {"scores": scores or ("probabilities" if cutoff else "logits")}
        else:
            form = _numbers(asked, shape, targets)
        limits: Any = None if bounds is None else tuple(bounds)
        found = cls(tuple(asked), ignored=tuple(ignored), noised=noised, bounds=limits, **form)
        if labels is not None and found.task in CLASSIFYING:
            read_labels(torch.tensor(list(labels)), found.choices, found.ignored)
        return found

    @property
    def choices(self) -> int:
        """How many classes one target has."""
        return 2 if self.task == "multilabel" else self.classes

    @property
    def columns(self) -> int:
        """How many classes, labels or targets have figures of their own. Of two classes, only the second has."""
        return 1 if self.task == "binary" else self.classes

    def asks(self, *names: str) -> bool:
        return any(name in self.names for name in names)

    def parts(self) -> list[Part]:
        """New, empty parts, in the order of their stretches of the vectors."""
        noised = self.noised
        counted = not noised or not self.names or self.asks("accuracy", "confusion", *RATES)
        wanted: dict[type[Part], bool] = {
            People if noised else Rows: True,
            Counts: self.task in CLASSIFYING and counted,
            CoarseRanking if noised else Ranking: self.asks(*RANKS),
            Calibration: self.asks(*CALIBRATION),
            Dice: self.asks("dice"),
            BoundedErrors if noised else Errors: self.asks(*ERRORS),
            Concordance: self.asks("concordance"),
        }
        return [part(self) for part, needed in wanted.items() if needed]

    @property
    def lengths(self) -> tuple[int, int]:
        """Of the two passes' vectors. The second is 0 if there is only one pass."""
        parts = self.parts()
        return sum(part.length for part in parts), sum(part.second_length for part in parts)

    @property
    def has_second_pass(self) -> bool:
        return self.lengths[1] > 0

    def leaves(self, noised: bool) -> list[str]:
        """What a site gives out each time that it is measured, for its steward."""
        if noised != self.noised:
            raise TrainingError("the job and its metrics disagree on whether the metrics are noised")
        closing = (
            "Each of these has noise added, and is charged to the privacy budget. A person counts once in all."
            if noised
            else "None of these has noise added. Over few rows, a sum or a count can be about one person."
        )
        return [*(sentence for part in self.parts() for sentence in part.leaves()), closing]


def _scores_classes(shape: tuple[int, ...], axis: int, targets: int) -> bool:
    return math.prod(shape) == targets * shape[axis - 1] > targets


def _kind_of(example: torch.Tensor | None, axis: int) -> Scores:
    """Log-probabilities are logits too, so only probabilities have to be told apart."""
    if example is None or not example.numel():
        return "logits"
    sums_to_one = ((example.double().sum(axis) - 1).abs() < 0.01).all()
    return "probabilities" if sums_to_one and (example >= 0).all() else "logits"


def _yes_or_no(shape: tuple[int, ...], masks: bool) -> dict[str, Any]:
    """A row's outputs are labels if they are flat, channels of masks if they are (C, H, W, ...), and else one mask."""
    size = math.prod(shape)
    if size > 1 and ((len(shape) == 1 and not masks) or (len(shape) > 2 and shape[0] > 1)):
        return {"task": "multilabel", "classes": shape[0], "class_axis": 1, "dense": size > shape[0]}
    return {"task": "binary", "classes": 2, "dense": size > 1}


def _numbers(names: list[str], shape: tuple[int, ...], targets: int) -> dict[str, Any]:
    size = math.prod(shape)
    if names and size == 1 and targets == 2:
        return {"task": "survival"}
    if names and size != targets:
        raise TrainingError(
            f"{names[0]!r} needs one output for each target, or a score for each class with a classifier's loss; "
            f"a row has {size} outputs and {targets} targets"
        )
    if classifying := [name for name in names if TASKS[name] == CLASSIFYING]:
        raise TrainingError(
            f"{classifying[0]!r} is for a classifier, and the loss does not show that this model is one, or whether it "
            "gives logits or probabilities; use a loss such as 'bce_with_logits', 'bce' or 'cross_entropy'"
        )
    if 1 < size <= MAX_COLUMNS and size in shape:
        return {"task": "regression", "classes": size, "class_axis": shape.index(size) + 1}
    return {"task": "regression", "dense": size > 1}
