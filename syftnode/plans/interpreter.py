"""The one interpreter. It runs checked operations on whatever torch takes for a tensor: local, pointer or meta."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from syftnode.ops import allowlist
from syftnode.ops.allowlist import Operator
from syftnode.plans import effects, numbers, structure
from syftnode.plans.parts import Route, references
from syftnode.protocol.errors import PlanError
from syftnode.protocol.messages import Id, Operation, Ref

# Takes the place of `op.call(*args, **kwargs)` for each aten operator.
Call = Callable[[Operator, list[Any], dict[str, Any]], Any]


class _Step(NamedTuple):
    op: Operator | None  # None for arithmetic
    function: Callable[..., Any]
    args: list[Any]
    refs: tuple[tuple[int, Id], ...]  # the positions in `args` to fill
    lists: tuple[int, ...]  # the positions of lists with Refs in them
    kwargs: dict[str, Any]
    fills_kwargs: bool
    result: Id | None  # the usual case: one result, and it is kept
    results: tuple[Id | None, ...]
    done: tuple[Id, ...]  # the values that nothing later reads


def _has_refs(value: Any) -> bool:
    return type(value) is list and any(type(item) is Ref for item in value)


def _step(operation: Operation, done: Sequence[Id]) -> _Step:
    op = None if operation.name in numbers.FUNCTIONS else allowlist.find(operation.name)
    single = len(operation.results) == 1 and (op is None or op.single)
    return _Step(
        op,
        op.call if op else numbers.FUNCTIONS[operation.name],
        list(operation.args),
        tuple((position, value.id) for position, value in enumerate(operation.args) if type(value) is Ref),
        tuple(position for position, value in enumerate(operation.args) if _has_refs(value)),
        dict(operation.kwargs),
        any(type(value) is Ref or _has_refs(value) for _, value in operation.kwargs),
        operation.results[0] if single else None,
        operation.results,
        tuple(done),
    )


class Steps:
    """Operations made ready to run. Each value is dropped after its last use, as it is in eager code."""

    def __init__(self, operations: Sequence[Operation], outputs: Sequence[Id]) -> None:
        self._outputs = outputs
        self._steps: list[_Step] = []
        needed = set(outputs)
        for operation in reversed(operations):
            touched = {*references(operation), *(each for each in operation.results if each is not None)}
            self._steps.append(_step(operation, list(touched - needed)))
            needed |= touched
        self._steps.reverse()

    def run(self, given: Sequence[Any], call: Call | None = None) -> list[Any]:
        values: dict[Id, Any] = dict(enumerate(given))
        for op, function, args, refs, lists, kwargs, fills_kwargs, result, results, done in self._steps:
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
                _keep(op, answer, results, values)
            for source in done:
                del values[source]
        return [values[each] for each in self._outputs]


def _keep(op: Operator, answer: Any, results: Sequence[Id | None], values: dict[Id, Any]) -> None:
    flat = op.flatten(answer)
    if len(flat) != len(results):
        raise PlanError(f"{op} gave {len(flat)} results, where the plan has {len(results)}; check the inputs' shapes")
    values.update((each, value) for each, value in zip(results, flat, strict=True) if each is not None)


class PreparedRoute:
    """A route made ready to run, with what its callers need to know of it."""

    def __init__(self, route: Route, variables: int) -> None:
        """`variables` counts the inputs and the state."""
        self.training, self.inference = route.training, route.inference
        self.template, outputs = structure.take_apart(route.output, lambda leaf: type(leaf) is Ref)
        self.body = Steps(route.operations, [ref.id for ref in outputs])
        self.written = tuple(sorted(map(int, effects.written(route.operations).intersection(range(variables)))))
        names = {operation.name for operation in route.operations} - numbers.FUNCTIONS.keys()
        self.may_draw = any(allowlist.find(name).random for name in names)
        verdict = route.guard[-1].results if route.guard else ()
        self._guard = Steps(route.guard, [each for each in verdict if each is not None]) if route.guard else None

    def admits(self, sizes: Sequence[int]) -> bool:
        try:
            return self._guard is None or all(self._guard.run(sizes))
        except PlanError:
            return False  # A guard that divides by zero describes other sizes than these.
