"""The one interpreter of lists of Operations: plans, their guards, and the programs that owners approve.

It walks the list, puts values in place of references, and frees each value after its last use. Its caller decides how
an operator is called, so the tensors may be local, pointers or meta tensors, or on a node's device.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from syftnode.ops import allowlist
from syftnode.ops.allowlist import Operator, instances
from syftnode.plans import effects, numbers, structure
from syftnode.plans.parts import Route, references
from syftnode.protocol.errors import PlanError
from syftnode.protocol.messages import Id, Operation, Ref

# Replaces `op.call(*args, **kwargs)` for each aten operator of one run.
Call = Callable[[Operator, list[Any], dict[str, Any]], Any]


class Instruction(NamedTuple):
    """An Operation, with all that can be worked out before it runs."""

    op: Operator | None  # None for arithmetic on sizes
    function: Callable[..., Any]
    args: list[Any]
    refs: Sequence[tuple[int, Id]]  # the positions in `args` to fill
    lists: Sequence[int]  # the positions of lists with Refs in them
    kwargs: dict[str, Any]
    fills_kwargs: bool
    result: Id | None  # set in the usual case, where there is one result and it has an id
    results: tuple[Id | None, ...]
    dead: Sequence[Id]  # the values that nothing later reads


def _function_of(operation: Operation) -> Callable[..., Any]:
    return numbers.FUNCTIONS.get(operation.name) or allowlist.find(operation.name).call


def dead_after(backwards: Iterable[Operation], outputs: Iterable[Id]) -> list[tuple[Id, ...]]:
    """For each operation in running order, the values that nothing later reads. It takes the last operation first."""
    live: set[Any] = {None, *outputs}
    dead: list[tuple[Any, ...]] = []
    for operation in backwards:
        dead.append(freed := tuple({*references(operation), *operation.results} - live))
        live.update(freed)
    return dead[::-1]


def _prepared(operations: Sequence[Operation], outputs: Sequence[Id]) -> list[Instruction]:
    return list(prepare(operations, dead_after(reversed(operations), outputs)))


def prepare(
    operations: Iterable[Operation],
    dead: Sequence[Sequence[Id]],
    function_of: Callable[[Operation], Callable[..., Any]] = _function_of,
) -> Iterator[Instruction]:
    """The instructions for operations that have been validated, one at a time. `dead` comes from `dead_after`."""
    for operation, freed in zip(operations, dead, strict=True):
        name, args, results, kwargs = operation[:4]
        refs = [(at, value.id) for at, value in enumerate(args) if type(value) is Ref]
        lists = [at for at, value in enumerate(args) if type(value) is list and instances(Ref, value)]
        op = None if name in numbers.FUNCTIONS else allowlist.find(name)
        yield Instruction(
            op,
            function_of(operation),
            list(args),
            refs,
            lists,
            dict(kwargs),
            bool(kwargs and instances(Ref, kwargs)),
            results[0] if len(results) == 1 and (op is None or op.single) else None,
            results,
            freed,
        )


def interpret(
    instructions: Iterable[Instruction], values: dict[Id, Any], outputs: Iterable[Id], call: Call | None = None
) -> list[Any]:
    """The outputs' values. `values` has the inputs by id, and is changed as the instructions run."""
    for op, function, args, refs, lists, kwargs, fills_kwargs, result, results, dead in instructions:
        args = args.copy()
        for position, source in refs:
            args[position] = values[source]
        for position in lists:
            args[position] = [values[item.id] if type(item) is Ref else item for item in args[position]]
        if fills_kwargs:
            kwargs = structure.put_together(kwargs, values)
        answer = call(op, args, kwargs) if call and op else function(*args, **kwargs)
        if result is not None:
            values[result] = answer
        elif results and op:
            _store(op, op.flatten(answer), results, values)
        for source in dead:
            del values[source]
    return [values[each] for each in outputs]


def _store(op: Operator, flat: Sequence[Any], results: Sequence[Id | None], values: dict[Id, Any]) -> None:
    if len(flat) != len(results):
        raise PlanError(f"{op} gave {len(flat)} results, where the plan has {len(results)}; check the inputs' shapes")
    values.update((each, value) for each, value in zip(results, flat, strict=True) if each is not None)


class PreparedRoute:
    """A route's instructions, with what its callers need to know about it."""

    def __init__(self, route: Route, variables: int) -> None:
        """`variables` counts the inputs and the state."""
        self.training, self.inference = route.training, route.inference
        self.template, outputs = structure.take_apart(route.output, lambda leaf: type(leaf) is Ref)
        self.outputs = [ref.id for ref in outputs]
        self.body = _prepared(route.operations, self.outputs)
        self.written = tuple(sorted(map(int, effects.written(route.operations).intersection(range(variables)))))
        self.may_draw = any(each.op and each.op.random for each in self.body)
        self._verdict = [each for last in route.guard[-1:] for each in last.results if each is not None]
        self._guard = _prepared(route.guard, self._verdict)

    def admits(self, sizes: Sequence[int]) -> bool:
        try:
            return not self._guard or all(interpret(self._guard, dict(enumerate(sizes)), self._verdict))
        except PlanError:
            return False  # A guard that divides by zero describes other sizes than these.
