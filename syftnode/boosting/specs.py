"""A boosting job as it is filed, and what it gives. All that a site does follows from its spec."""

from typing import Annotated, Final, Literal

import msgspec
from msgspec import Meta

from syftnode.datasets.expressions import Expr
from syftnode.stats import specs as s
from syftnode.stats.levels import Grouping, Level

VERSION = 1
MAX_ROUNDS = 2000
MAX_DEPTH = 10
MAX_BINS = 256
MAX_CLASSES = 50
MAX_ROWS = 10_000_000  # over all sites. A bin's curvature and its people share one word.
BINARY: Final = "binary:logistic"
MULTICLASS: Final = "multi:softprob"
SQUARED: Final = "reg:squarederror"
Objective = Literal["binary:logistic", "multi:softprob", "reg:squarederror"]

_Levels = Annotated[tuple[Level, ...], Meta(max_length=s.MAX_LEVELS + 1)]
_Amount = Annotated[float, Meta(ge=0, le=1e30)]


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Settings(Record, frozen=True):
    n_estimators: Annotated[int, Meta(ge=1, le=MAX_ROUNDS)]
    max_depth: Annotated[int, Meta(ge=1, le=MAX_DEPTH)]
    learning_rate: Annotated[float, Meta(ge=1e-6, le=1)]
    reg_lambda: _Amount
    gamma: _Amount
    min_child_weight: _Amount
    max_bin: Annotated[int, Meta(ge=2, le=MAX_BINS)]
    early_stopping_rounds: Annotated[int, Meta(ge=1, le=MAX_ROUNDS)] | None


class Values(Record, frozen=True):
    """A feature, or the target."""

    value: Expr
    levels: _Levels = ()
    """Of a category, or the target's classes. They come from the schemas."""

    @property
    def grouping(self) -> Grouping:
        return Grouping(self.value, self.levels)


class Cohort(Record, frozen=True):
    steps: Annotated[tuple[s.Step, ...], Meta(max_length=100)]
    sites: Annotated[tuple[str, ...], Meta(min_length=1, max_length=s.MAX_SITES)]


class Spec(Record, frozen=True):
    version: int
    dataset: Annotated[str, Meta(min_length=1, max_length=1000)]
    sites: s.Sites
    min_cell: s.MinCell
    train: Cohort
    validate: Cohort | None
    test: Cohort | None
    target: Values
    features: Annotated[tuple[Values, ...], Meta(min_length=1, max_length=s.MAX_COLUMNS)]
    objective: Objective | None
    """With none, it is binary if every value of the target is 0 or 1, and otherwise the squared error."""
    metrics: Annotated[tuple[Annotated[str, Meta(max_length=40)], ...], Meta(max_length=20)]
    settings: Settings

    @property
    def cohorts(self) -> dict[str, Cohort]:
        named = {"train": self.train, "validate": self.validate, "test": self.test}
        return {name: each for name, each in named.items() if each}

    @property
    def cohort(self) -> tuple[s.Step, ...]:
        """The steps of all its cohorts."""
        return tuple(step for each in self.cohorts.values() for step in each.steps)

    @property
    def trees_in_round(self) -> int:
        return len(self.target.levels) if self.objective == MULTICLASS else 1


class Tree(msgspec.Struct):
    """Each list has an entry for each node, from the root. A right child comes straight after its left one."""

    left: list[int]
    """-1 for a leaf."""
    feature: list[int]
    value: list[float]
    """A leaf's score, or the threshold below which a number goes left."""
    gaps_left: list[bool]
    right_levels: list[list[int]]
    """The places of the levels that go right, if it splits a category."""
    gain: list[float]
    cover: list[float]


class Forest(msgspec.Struct):
    objective: Objective
    classes: tuple[Level, ...]
    base: list[float]
    """For each tree of a round, the score before the first."""
    trees: list[Tree]


class Outcome(Record, frozen=True):
    """All that the coordinator is told."""

    forest: Forest
    tally: list[int]
    """Of the training rows, as `Guard.tally` has it."""
    history: list[dict[str, float]]
    test: dict[str, float]
    min_cell: int
