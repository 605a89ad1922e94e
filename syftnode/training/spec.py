"""The spec of a training or evaluation job: all that a site agrees to before the first round. It travels as a dict."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Self

import torch
from msgspec import Meta

from syftnode.privacy.accounting import MAX_EPSILON, MAX_NOISE, MIN_EPSILON, MIN_NOISE, Cost
from syftnode.protocol.checks import check_number, check_whole, read_message
from syftnode.protocol.errors import SyftError, TrainingError, VersionError
from syftnode.protocol.messages import PUBLIC_PREFIX, JobState
from syftnode.serde.memory import bytes_of
from syftnode.tensors.programs import Plan
from syftnode.training.descent import LocalSettings
from syftnode.training.dp.sgd import Mechanism
from syftnode.training.gaps import check_fill
from syftnode.training.losses import named_loss
from syftnode.training.updates import StateDict, StateKeys

FORMAT_VERSION = 3  # Version 2 lacks the last two fields and version 1 the last five, and they read with the defaults.
MAX_ROUNDS = 1_000_000
_MALFORMED = "the job is malformed; see docs/federated.md"

# msgspec checks these types when a spec arrives.
_Name = Annotated[str, Meta(max_length=200)]
_Key = Annotated[bytes, Meta(min_length=32, max_length=32)]
_Index = Annotated[int, Meta(ge=0, le=2**31)]
_Label = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
if TYPE_CHECKING:
    _Loss = str | Plan
else:
    _Loss = Any  # msgspec takes no union of text and a class of ours.


@dataclass(frozen=True)
class DP:
    """Differential privacy for each person at each site, over the whole run.

    Where the owner has not named the people, each row counts as one. Each gradient is clipped to the norm `clip`. A
    site finds the least noise that keeps the run within `epsilon` and `delta`. Given a `noise_multiplier`, it uses
    that, and refuses a run that would go past `epsilon`.
    """

    epsilon: float
    delta: float = 1e-5
    clip: float = 1.0
    noise_multiplier: float | None = None

    def __post_init__(self) -> None:
        check_number("epsilon", self.epsilon, MIN_EPSILON, MAX_EPSILON)
        check_number("delta", self.delta, 1e-30, 0.1)
        check_number("clip", self.clip, 1e-6, 1e6)
        if self.noise_multiplier is not None:
            check_number("noise_multiplier", self.noise_multiplier, MIN_NOISE, MAX_NOISE)

    def mechanism(self, settings: LocalSettings, rows: int, rounds: int) -> tuple[Mechanism, Cost]:
        """The DP-SGD mechanism for a site with `rows` rows, and what all its rounds cost."""
        if self.noise_multiplier is None:
            found = Mechanism.calibrated(
                settings, rows, self.clip, epsilon=self.epsilon, delta=self.delta, rounds=rounds
            )
            return found, Cost(self.epsilon, self.delta)
        given = Mechanism(settings, rows, self.clip, self.noise_multiplier)
        spent = given.epsilon(self.delta, rounds)
        if spent > self.epsilon:
            raise TrainingError(
                f"with that noise the run would spend epsilon {spent:.3g}, which is more than {self.epsilon:g}; "
                "add noise, train less, or leave noise_multiplier out"
            )
        return given, Cost(spent, self.delta)


def digest_tensors(tensors: Iterable[torch.Tensor], start: str = "") -> str:
    digest = hashlib.sha256(start.encode())
    for tensor in tensors:
        digest.update(bytes_of(tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()))
    return digest.hexdigest()


def plan_state(plan: Plan) -> StateDict:
    """Every tensor of the plan's state, under its first name."""
    return {slot.name: tensor.detach() for slot, tensor in zip(plan.program.state, plan.state_tensors(), strict=True)}


@dataclass(frozen=True, eq=False)
class TrainingSpec:
    dataset: _Name
    model: Plan
    """It holds the values of the frozen tensors. Those that train come with each round."""
    loss: _Loss
    transform: Plan | None
    layout: StateKeys
    settings: LocalSettings
    trains: bool
    """If not, the job evaluates the model once, with the values in its plan."""
    rounds: int
    run: _Name
    """A random name that the sites of one run share."""
    participants: Mapping[_Name, _Key]
    """Each site's name and the key that it signs with."""
    site: _Name
    columns: tuple[str, ...] = ()
    """The model's inputs and outputs by name, from which each site works out its own order."""
    classes: tuple[str, ...] = ()
    threshold: int | None = None
    """For secure aggregation, the fewest sites whose sum may be opened."""
    dp: DP | None = None
    control: bool = False
    """Whether SCAFFOLD's control variates go in and out."""
    cutoff: float | None = None
    """For a model with one output, the score above which it predicts class 1."""
    class_axis: _Index | None = 1
    """The dimension of the output that scores the classes, or None if the model is no classifier."""
    ignored: tuple[_Label, ...] = ()
    """The labels that the loss ignores, which count toward no accuracy."""
    loss_weight: _Index | None = None
    """A batch's weight in the loss of all rows, as an index into `LossWatch.divisors`. None weights it by its rows."""
    fillna: float | dict[_Name, float] | None = None
    """What stands for a missing input: one number for all, or one for each of some columns."""
    dropna: bool = False
    """Whether a row that still has a missing input or target is left out."""

    def __post_init__(self) -> None:
        check_whole("rounds", self.rounds, 1, MAX_ROUNDS if self.trains else 1)
        if not isinstance(self.loss, Plan):
            named_loss(self.loss)
        if self.site not in self.participants:
            raise TrainingError("the job's site is not among its participants")
        keys = list(self.participants.values())
        if len(set(keys)) != len(keys):
            raise TrainingError("two sites have the same key; is one node in the list twice?")
        live = (*self.layout.parameters, *self.layout.buffers)
        if len(set(live)) != len(live) or not set(live) <= plan_state(self.model).keys():
            raise TrainingError("a job's layout must name entries of its model's state, each once")
        if self.threshold is not None:
            check_whole("the threshold of secure aggregation", self.threshold, 2, len(keys))
            if self.control and self.threshold != len(keys):
                raise TrainingError(
                    "control variates can be summed securely only if every site is in every round; "
                    "leave out sample and min_nodes, or use another strategy"
                )
        check_fill(self.fillna)
        if self.cutoff is not None:
            check_number("cutoff", self.cutoff, -1e30)
        if not self.trains and (self.dp or self.threshold or live):
            raise TrainingError("an evaluation job cannot have dp, a threshold, or parameters to train")

    @property
    def kind(self) -> str:
        """The kind of job that it is filed as."""
        return "training" if self.trains else "evaluation"

    @property
    def plans(self) -> dict[str, Plan]:
        named = {"transform": self.transform, "model": self.model, "loss": self.loss}
        return {role: plan for role, plan in named.items() if isinstance(plan, Plan)}

    def public_state(self, rows: int) -> JobState:
        """Its state on public data of so many rows, where it needs no approval."""
        epsilon = self.dp.mechanism(self.settings, rows, self.rounds)[1].epsilon if self.dp else None
        return JobState(PUBLIC_PREFIX + self.run, "active", self.rounds, epsilon)

    def to_value(self) -> dict[str, Any]:
        value = {field.name: getattr(self, field.name) for field in fields(self)}
        parts = {name: value[name] and asdict(value[name]) for name in ("layout", "settings", "dp")}
        return {**value, **parts, "participants": dict(self.participants), "version": FORMAT_VERSION}

    @classmethod
    def from_value(cls, value: Any) -> Self:
        try:
            given = dict(value)
            if given.pop("version") not in range(1, FORMAT_VERSION + 1):
                raise VersionError("this job was made by another release of syftnode; upgrade the older of the two")
            layout = {part: given["layout"][part] for part in ("parameters", "buffers")}
            # Their own constructors check these two, and leave an int as it is, as `recipe` needs.
            settings, dp = LocalSettings(**given["settings"]), None if given["dp"] is None else DP(**given["dp"])
        except SyftError:
            raise
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise TrainingError(_MALFORMED) from error
        if not given.keys() <= {field.name for field in fields(cls)}:
            raise TrainingError(f"{_MALFORMED} (it has an unknown field)")
        return read_message(given | {"layout": layout, "settings": settings, "dp": dp}, cls, _MALFORMED)

    @cached_property
    def recipe(self) -> str:
        """A hash of what is computed: the plans, their frozen values, and the settings."""
        live = {*self.layout.parameters, *self.layout.buffers}
        fixed = [
            tensor
            for role, plan in self.plans.items()
            for name, tensor in plan_state(plan).items()
            if role != "model" or name not in live
        ]
        facts = {name: value for name, value in self.to_value().items() if name in _RECIPE}
        if self.fillna is not None or self.dropna:  # Without them, a checkpoint's hash is that of any version.
            facts |= {"fillna": self.fillna, "dropna": self.dropna}
        digests = {role: plan.digest for role, plan in self.plans.items()}
        return digest_tensors(fixed, json.dumps({**facts, **digests}, sort_keys=True))

    @cached_property
    def agreement(self) -> str:
        """A hash of all that the sites of one run have in common."""
        keys = sorted((name, key.hex()) for name, key in self.participants.items())
        return digest_tensors((), json.dumps([self.recipe, self.rounds, self.run, keys, self.threshold]))


_RECIPE = ("dataset", "loss", "layout", "settings", "trains", "dp", "control", "columns", "classes")
