"""What a kind of job tells the node: how its review reads, what the node must enforce, and which steps it has."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

import msgspec

from syftnode.jobs import noise, outline
from syftnode.jobs.wording import counted
from syftnode.privacy.privacy_filter import Charge

_OUTPUTS_SHOWN = 20

Sections = dict[str, list[str]]
"""Lines for the owner to read, under their titles."""
Gravity = Literal["grave", "serious", "note"]


class Reading(msgspec.Struct):
    """What a job reads of one dataset."""

    version: str
    rows: int
    rows_read: int
    columns: list[str]
    targets: bool


class Output(msgspec.Struct, omit_defaults=True):
    """One thing that would leave the node. A result that the node keeps has an id and an exact size."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    id: int | None = None
    bytes: int | None = None


class Caution(msgspec.Struct, frozen=True, omit_defaults=True):
    """A warning for the steward."""

    gravity: Gravity
    """Grave if single people's values would leave, serious if they could, and otherwise a note."""
    text: str
    output: str | None = None
    """The name of the output that it is about. The text has it too."""


def ranked(cautions: Iterable[Caution]) -> list[Caution]:
    """The gravest first, and each once. Equals keep their order."""
    return sorted(dict.fromkeys(cautions), key=lambda each: get_args(Gravity).index(each.gravity))


class Group(msgspec.Struct):
    """Nodes that run a job together, each only if all their owners approve. They connect to each other to do so."""

    hash: str  # of what they compute, which is the same at each
    members: list[str]  # their keys, in hex
    holders: int  # The members before this one hold shares, and any after them deals.
    seat: int  # this node's position among the members


class Claim(NamedTuple):
    """What a study must cover, for the job to need no approval of its own."""

    study: str | None
    analysis: str | None
    """None if no study can cover it."""
    sites: Mapping[str, str]
    min_cell: int


class Terms(NamedTuple):
    """What the node enforces of a job."""

    rounds: int = 1
    """How many times its approval lets it compute a result."""
    repeatable: bool = False
    """Whether a round gives the same answer each time, so that asking for the last one again is not counted."""
    cost: Charge | None = None
    """What it costs a privacy budget. Without one, only the owner can allow it."""
    needs_owner: str = ""
    """What in it calls for the owner's judgement, even if the budget pays. Its requester is told."""
    unmet: Mapping[str, str] | None = None
    """The owner's rules that it would break, each with the way out. None if the rules do not bind it."""
    other_sites: frozenset[str] = frozenset()
    """The keys of the sites whose sums would hide this one's."""
    group: Group | None = None
    id: str | None = None
    """The id that it must have, since it is the same at several nodes."""
    claim: Claim | None = None
    most_releases: int | None = None
    """For a job whose one round has many steps that release, and may be repeated."""
    evaluations: int = 0
    """How many times it may score its model between rounds. The rounds' cost covers them, in equal shares."""
    disk: int = 0
    """The bytes that it may keep on the node."""


class Review(msgspec.Struct, kw_only=True):
    """What a job process found in a job, before anything ran. It is stored with the job and shown to the owner."""

    datasets: dict[str, Reading]
    outputs: list[Output] = []
    bytes: int = 0
    warnings: list[Caution] = []
    operators: dict[str, int] = {}
    program: list[str] = []
    abridged: bool = False
    outline: str = ""
    """The fingerprint of its statements, by which requests that differ only in their numbers are found."""

    def __post_init__(self) -> None:
        if not self.outline and (statements := self.statements()):
            self.outline = outline.fingerprint(statements, [type(self).__name__, *self.datasets])

    def terms(self) -> Terms:
        return Terms()

    def statements(self) -> list[str]:
        """What it computes, as text that has its numbers. With none, it is compared with no other request."""
        return outline.of_listing(self.program)

    def sections(self, peers: Mapping[str, str], rounds_used: int) -> Sections:
        """What is particular to the kind, in plain words. `peers` has each peer's name, by its key.

        Lines under "People" and "Columns" follow the node's own. "Leaves" takes the place of the list of outputs.
        """
        return {}

    def protection(self, peers: Mapping[str, str]) -> list[str]:
        """What keeps its result from telling about one person, with each term explained."""
        cost = self.terms().cost
        return noise.explained(cost.epsilon, cost.delta, self._rows) if cost else []

    def details(self) -> Sections:
        """What is particular to the kind, for a reader who knows torch."""
        return {"Releases": describe_outputs(self.outputs, self.bytes, "in all")}

    @property
    def _rows(self) -> int:
        return max((each.rows for each in self.datasets.values()), default=0)

    def void_noise(self) -> str | None:
        """Why its noise promises nothing, if it has such noise."""
        cost = self.terms().cost
        return noise.why_void(cost.epsilon, cost.delta, self._rows) if cost else None

    def all_warnings(self) -> list[Caution]:
        void = self.void_noise()
        return [Caution("serious", noise.as_if_none(void)), *self.warnings] if void else self.warnings

    def judgement(self) -> str:
        """What the owner should bear in mind as they decide."""
        return "A program can hide a record in any number, so having no warning does not make a request safe."


def _amount(output: Output) -> str:
    noun = "yes-or-no answer" if output.dtype == "bool" else "whole number" if "int" in output.dtype else "number"
    amount, sizes = counted(math.prod(output.shape), noun), [size for size in output.shape if size != 1]
    return f"{amount}, in a table of {' by '.join(f'{size:,}' for size in sizes)}" if len(sizes) > 1 else amount


def outputs_in_words(outputs: list[Output]) -> list[str]:
    """Such as "2 numbers". An output's name is its requester's, and proves nothing."""
    if len(outputs) == 1:
        return [f"{_amount(outputs[0])}, called {outputs[0].name!r}."]
    lines = [f"{each.name!r}: {_amount(each)}" for each in outputs[:_OUTPUTS_SHOWN]]
    if len(outputs) > _OUTPUTS_SHOWN:
        lines.append(f"and {len(outputs) - _OUTPUTS_SHOWN:,} more")
    total = counted(sum(math.prod(each.shape) for each in outputs), "number")
    return [f"{total}, in {len(outputs):,} results:", *lines] if outputs else []


def describe_outputs(outputs: list[Output], size: int, how: str) -> list[str]:
    lines = [f"{each.name}: {each.dtype}, shape {list(each.shape)}" for each in outputs[:_OUTPUTS_SHOWN]]
    if len(outputs) > _OUTPUTS_SHOWN:
        lines.append(f"and {len(outputs) - _OUTPUTS_SHOWN} more, which `syftnode requests show --json` lists")
    return [*lines, f"{counted(size, 'byte')} {how}"]


class StepTerms(NamedTuple):
    """One thing that a requester may ask of an active job. A round is a run of steps, or just one."""

    begins_round: bool = False
    """The node counts the round, and charges for it, before the step runs."""
    begins_evaluation: bool = False
    """The same, for one of `Terms.evaluations`."""
    ends_round: bool = False
    releases: str | None = None
    """What its answer holds of the rows, for the record of releases. None if it holds only keys and signatures."""

    @property
    def begins(self) -> bool:
        return self.begins_round or self.begins_evaluation


def secure_sum_steps(first: str, what: str) -> dict[str, StepTerms]:
    """The steps of a round whose result, `what`, is opened only as part of a sum. See `privacy/secure_sum.py`."""
    return {
        first: StepTerms(begins_round=True),
        "share": StepTerms(),
        "mask": StepTerms(releases=f"{what}, masked so that only a sum over several sites can be read"),
        "confirm": StepTerms(),
        "reveal": StepTerms(ends_round=True),
    }


@dataclass(frozen=True)
class Kind:
    name: str
    """It is stored with each job."""
    review: type[Review]
    tasks: str
    """The module that a job process loads. `context.py` lists the functions that it has."""
    label: str
    """What the console's list calls it."""
    steps: Mapping[str, StepTerms] = field(default_factory=dict)
    """Recorded programs have none: a worker files them, and the node runs them once and keeps their result."""
    standing: bool = False
    """It never runs. Once approved it is active until it is ended, and outlasts its datasets' versions."""
    remembers: bool = False
    """Each step gets `Context.standing`, and may be held for the owner. Filing it again takes up the open one."""
    result: str = "the result"
    """What such a result is, for the record of releases."""
    immediate: bool = False
    """The budget pays for it or it is refused. Its one step runs as it is filed, and no list of requests has it."""
    no_preview: str | None = "its results depend on what its requester sends in each round"
    """Why the owner cannot see its result beforehand. None if its tasks have `preview`."""
    preload: tuple[str, ...] = ()
    """Slow imports that its tasks need, which the fork server then makes once for all its children."""

    @property
    def keeps_result(self) -> bool:
        return not (self.steps or self.standing)
