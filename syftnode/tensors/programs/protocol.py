"""Protocol: a chain of plans, each with the role that runs it. Each one's output moves on to the next one's node."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import torch

from syftnode.plans import structure
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import LimitError, PlanError
from syftnode.serde.fields import TEXT, VALUE, many, pair, trimmed
from syftnode.serde.registry import Reader, Tree, Writer, register
from syftnode.serde.tensors import labels, read_labels, set_labels, write_labels
from syftnode.tensors.pointer.handle import POINTER_KINDS, Handle, Location, check_location
from syftnode.tensors.pointer.objects import Labelled, ObjectPointer
from syftnode.tensors.pointer.tensor import bring_to
from syftnode.tensors.programs.plan import Plan, PointerPlan
from syftnode.tensors.programs.promise import Promise

# Each step costs a transfer between nodes, so real chains have a handful.
STEPS = 1024

_STEPS = many(pair(TEXT, VALUE))


class Protocol(Labelled):
    def __init__(
        self, plans: Iterable[tuple[str, Plan]], tags: Sequence[str] = (), description: str | None = None
    ) -> None:
        self.plans = list(plans)
        self.deployed: list[PointerPlan] = []  # one for each step, once `deploy` has sent them
        if len(self.plans) > STEPS:
            raise LimitError(f"a protocol may have {STEPS:,} steps, and this one has {len(self.plans):,}; join some")
        if not self.plans or not all(_is_step(step) for step in self.plans):
            raise PlanError('a protocol is a list of (role, plan) pairs, such as [("a", plan1), ("b", plan2)]')
        set_labels(self, tuple(tags), description)

    @property
    def roles(self) -> list[str]:
        """In the order in which they first appear."""
        return list(dict.fromkeys(role for role, _ in self.plans))

    def deploy(self, *nodes: Location) -> Self:
        """Send each plan to its role's node. A node takes the role that has its id, and the rest go in order."""
        roles, free = self.roles, [check_location(node) for node in nodes]
        if len(nodes) != len(roles):
            raise PlanError(f"this protocol has the roles {roles}, so it needs {len(roles)} nodes, not {len(nodes)}")
        cast = {}
        for role in roles:
            if named := [node for node in free if node.id == role]:
                cast[role] = named[0]
                free.remove(named[0])
        cast |= dict(zip([role for role in roles if role not in cast], free, strict=True))
        # A plan that one role runs twice is sent once, so that both steps train the same state.
        current = self.get().plans
        steps = {(role, id(plan)): plan for role, plan in current}
        sent = {key: plan.send(cast[key[0]]) for key, plan in steps.items()}
        self.deployed = [sent[role, id(plan)] for role, plan in current]
        return self

    def run(self, *inputs: Any) -> Any:
        """The last plan's output, on its node. The inputs go to the first node from wherever they are.

        With promises for inputs, the result is a promise too, and each `keep` sends a value down the whole chain.
        """
        if not self.deployed:
            raise PlanError("this protocol is not on any nodes yet; call deploy(...) first")
        output = None
        for step, plan in enumerate(self.deployed):
            output = plan(*_moved(_as_arguments(output, plan) if step else inputs, plan.location))
        return output

    def parameters(self) -> list[torch.nn.Parameter]:
        """Those of the deployed plans, for an optimizer; before `deploy`, those of the local ones."""
        return list(torch.nn.ModuleList(self.deployed or [plan for _, plan in self.plans]).parameters())

    def get(self) -> "Protocol":
        """The protocol with local plans, whose state is what the nodes hold now."""
        if not self.deployed:
            return self
        plans = {pointer: pointer.get() for pointer in dict.fromkeys(self.deployed)}
        steps = [(role, plans[pointer]) for (role, _), pointer in zip(self.plans, self.deployed, strict=True)]
        return Protocol(steps, *labels(self))

    def send(self, location: Location) -> "PointerProtocol":
        """Store a copy on a node, where it can be searched for and fetched."""
        pointer = PointerProtocol(Handle.put(check_location(location), self))
        pointer.protocol = self if self.deployed else None
        return pointer

    def __repr__(self) -> str:
        places = [f" on {plan.location.id!r}" for plan in self.deployed] or [""] * len(self.plans)
        steps = [f"{role!r}: {plan.name}{place}" for (role, plan), place in zip(self.plans, places, strict=True)]
        return f"Protocol({' -> '.join(steps)})"


class PointerProtocol(ObjectPointer):
    """A protocol that a node stores. Its steps run on the nodes that this client deploys it to."""

    protocol: Protocol | None = None

    def deploy(self, *nodes: Location) -> Self:
        self.protocol = self.get().deploy(*nodes)
        return self

    def run(self, *inputs: Any) -> Any:
        if self.protocol is None:
            raise PlanError("this protocol is stored, but its roles have no nodes yet; call deploy(...) first")
        return self.protocol.run(*inputs)


def _is_step(step: Any) -> bool:
    return isinstance(step, tuple | list) and len(step) == 2 and type(step[0]) is str and isinstance(step[1], Plan)


def _as_arguments(output: Any, plan: PointerPlan) -> Sequence[Any]:
    """A sequence is spread over the next plan's arguments, unless that plan takes one sequence."""
    template = plan.program.arguments
    takes_sequence = template is not None and len(template[0]) == 1 and type(template[0][0]) in (list, tuple)
    return output if isinstance(output, list | tuple) and not takes_sequence else (output,)


def _moved(values: Sequence[Any], location: Location) -> Any:
    def move(leaf: Any) -> Any:
        if isinstance(leaf, Promise):
            return leaf.move(location)
        return bring_to(leaf, location) if isinstance(leaf, torch.Tensor) else leaf

    return structure.fill(values, move)


def _simplify(writer: Writer, protocol: Protocol) -> Sequence[Tree]:
    first: dict[int, int] = {}
    # A plan that comes again is written as the number of its first step.
    steps = [
        (role, plan if first.setdefault(id(plan), step) == step else first[id(plan)])
        for step, (role, plan) in enumerate(protocol.get().plans)
    ]
    return trimmed((_STEPS.write(writer, steps), *write_labels(writer, protocol)))


def _detail(reader: Reader, steps: Tree, tags: Tree = None, description: Tree = None) -> Protocol:
    plans: list[tuple[str, Plan]] = []
    for role, plan in _STEPS.read(reader, steps):
        plans.append((role, plans[plan][1] if type(plan) is int else plan))
    return Protocol(plans, *read_labels(tags, description))


register(Code.PROTOCOL, Protocol, _simplify, _detail)
POINTER_KINDS[Code.PROTOCOL] = PointerProtocol
