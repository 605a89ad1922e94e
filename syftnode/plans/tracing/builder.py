"""Builds a Program: decides which sizes are free, traces both modes, and sorts tensors into state and constants."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from syftnode.plans import effects, structure, validation
from syftnode.plans.parts import Input, Route, Slot, references
from syftnode.plans.program import Program
from syftnode.plans.tracing import guards, internals, lowering, repetition, routes, stock, torchscript
from syftnode.plans.tracing.capture import Place, Subject, capture
from syftnode.plans.tracing.lowering import Lowered
from syftnode.plans.tracing.routes import Branch, Case, Sizes
from syftnode.protocol.errors import PlanError
from syftnode.protocol.messages import Id, Operation, Ref

# Stands for a free size for which the example has none to trace with. It is unlikely to equal another size by chance.
_SAMPLE_SIZES = (11, 12, 60)
_GUESSES = 12

Mode = tuple[bool | None, bool]  # a route's `training` and `inference`


def build(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    root: nn.Module | None = None,
    shapes: Sequence[Sequence[int]] | None = None,
    has_modes: bool = True,
    tried: list[tuple[Input, ...]] | None = None,
) -> tuple[Program, list[torch.Tensor]]:
    """The program, and the tensors of its state. `root` has the state and, with `has_modes`, a mode that matters.

    The example gives dtypes and shapes only. `shapes` replaces its shapes, with -1 for each size that must be free.
    `tried` gains the inputs of each trace.
    """
    arguments, examples = structure.take_apart((tuple(args), dict(kwargs)), lambda x: isinstance(x, torch.Tensor))
    sizes = shapes if shapes is not None else [example.shape for example in examples]
    if len(sizes) != len(examples):
        raise PlanError(f"args_shape has {len(sizes)} shapes, and the example has {len(examples)} tensors")
    wanted = [Input(example.dtype, tuple(shape)) for example, shape in zip(examples, sizes, strict=True)]
    subject = Subject(torchscript.as_python(function), arguments, root, has_modes)
    builder = _Builder(subject, [] if tried is None else tried)
    if any(size < 0 for each in wanted for size in each.shape):
        first = builder.with_given_sizes(wanted)
    else:
        first = builder.with_guessed_batch(wanted)
    return builder.finish(*first)


def own_state(root: nn.Module) -> tuple[list[Slot], list[torch.Tensor]]:
    slots: dict[int, Slot] = {}
    tensors = {}
    if any(map(nn.parameter.is_lazy, root.parameters())):
        raise PlanError("it has lazy parameters; call it once first, to give them shapes")
    persistent = root.state_dict(keep_vars=True)
    for prefix, module in root.named_modules(remove_duplicate=False):
        for is_parameter, members in ((True, module.named_parameters), (False, module.named_buffers)):
            for name, tensor in members(prefix, recurse=False, remove_duplicate=False):
                slot = Slot((), tensor.dtype, tuple(tensor.shape), is_parameter, is_parameter or name in persistent)
                slot = slots.get(id(tensor), slot)
                slots[id(tensor)], tensors[id(tensor)] = slot._replace(names=(*slot.names, name)), tensor
    return list(slots.values()), list(tensors.values())


def _resized(inputs: Sequence[Input], places: Sequence[Place], size: Callable[[int], int]) -> list[Input]:
    return [
        Input(dtype, tuple(size(old) if (position, at) in places else old for at, old in enumerate(shape)))
        for position, (dtype, shape) in enumerate(inputs)
    ]


def _is_free(lowered: Lowered, place: Place) -> bool:
    return bool(internals.expression(lowered.shapes[place[0]][place[1]]).free_symbols)


class _Builder:
    def __init__(self, subject: Subject, tried: list[tuple[Input, ...]]) -> None:
        self._subject, self._tried = subject, tried
        self._slots, subject.tensors = ([], []) if subject.root is None else own_state(subject.root)
        self._literals: list[torch.Tensor] = []

    def _trace(self, inputs: Sequence[Input], free: Sequence[Place]) -> Lowered:
        self._tried.append(tuple(inputs))
        free = [(position, at) for position, at in free if inputs[position].shape[at] > 1]
        lowered = lowering.lower(capture(self._subject, inputs, free), len(inputs), self._literals)
        if self._subject.symbolic_len or all(_is_free(lowered, place) for place in free):
            return lowered
        self._subject.symbolic_len = True
        with contextlib.suppress(PlanError):
            again = self._trace(inputs, free)
            if any(_is_free(again, place) and not _is_free(lowered, place) for place in free):
                return again
        self._subject.symbolic_len = False
        return lowered

    def with_given_sizes(self, wanted: Sequence[Input]) -> tuple[Lowered, list[Input]]:
        free = [(position, at) for position, each in enumerate(wanted) for at, n in enumerate(each.shape) if n < 0]
        errors = []
        for sample in _SAMPLE_SIZES:
            inputs = _resized(wanted, free, lambda _, sample=sample: sample)  # type: ignore[misc]
            try:
                lowered = self._trace(inputs, free)
            except PlanError as error:
                errors.append(error)
                continue
            if all(_is_free(lowered, place) for place in free):
                return lowered, inputs
            raise PlanError(
                "its code fixes a size that args_shape leaves free, as a loop over that dimension or int() of its "
                "size does; give the size in args_shape, or use operators on the whole tensor"
            )
        raise errors[0]

    def with_guessed_batch(self, example: Sequence[Input]) -> tuple[Lowered, list[Input]]:
        """Use the first guess at the batch dimensions that the code leaves free. If none works, fix every size."""
        root = self._subject.root
        second = root is not None and any(getattr(each, "batch_first", None) is False for each in root.modules())
        guesses, partly_free = _guesses(example, second), None
        lowered = self._trace(example, guesses[0])
        for number, free in enumerate(guesses):
            inputs = _resized(example, free, lambda size: size if size > 1 else _SAMPLE_SIZES[0])
            with contextlib.suppress(PlanError):
                attempt = lowered if number == 0 and inputs == list(example) else self._trace(inputs, free)
                verdicts = [_is_free(attempt, place) for place in free]
                if free and all(verdicts):
                    return attempt, inputs
                if any(verdicts) and all(_is_free(attempt, place) for place in _grown(example, free)):
                    partly_free = partly_free or (attempt, inputs)
        return partly_free or (lowered, list(example))

    def finish(self, lowered: Lowered, sample: Sequence[Input]) -> tuple[Program, list[torch.Tensor]]:
        self._subject.ties = _ties(lowered, sample)
        if self._subject.ties:
            places = [(position, at) for position, each in enumerate(sample) for at in range(len(each.shape))]
            lowered = self._trace(sample, [place for place in places if _is_free(lowered, place)])
        inputs, base = _signature(lowered, sample)
        free = [(position, at) for position, each in enumerate(inputs) for at, n in enumerate(each.shape) if n < 0]

        def trace(sizes: Sizes) -> Case:
            return routes.as_case(self._trace(routes.concrete(inputs, sizes), free), inputs)

        def for_inference(root: nn.Module) -> list[Branch]:
            """A second trace of eval mode, if torch has a fast path for it when autograd is off."""
            if root.training or not any(map(stock.is_fusable, root.modules())):
                return []
            self._subject.inference = True
            try:
                found = routes.explore(trace(base), inputs, base, trace)
            except PlanError:
                found = []
            self._subject.inference = False
            return [branch for branch in found if any(map(stock.is_fused, branch.case.lowered.operations))]

        root = self._subject.root
        repetition.check(self._subject, sample)
        branches = routes.explore(routes.as_case(lowered, inputs), inputs, base, trace)
        if not self._subject.has_modes or root is None:
            return self._assemble(inputs, len(base), {(None, False): branches})
        modes: dict[Mode, list[Branch]] = {(root.training, False): branches, (False, True): for_inference(root)}
        with other_mode(root), contextlib.suppress(PlanError):
            repetition.check(self._subject, sample)
            modes[root.training, False] = routes.explore(trace(base), inputs, base, trace)
            modes[False, True] += for_inference(root)
        return self._assemble(inputs, len(base), modes)

    def _assemble(
        self, inputs: Sequence[Input], sizes: int, modes: dict[Mode, list[Branch]]
    ) -> tuple[Program, list[torch.Tensor]]:
        traces = [branch.case.lowered for branches in modes.values() for branch in branches]
        written = {each for trace in traces for each in effects.written(trace.operations)}
        used = {each for trace in traces for operation in trace.operations for each in references(operation)}
        used |= {leaf.id for trace in traces for leaf in structure.leaves(trace.output) if type(leaf) is Ref}

        slots, state, constants = list(self._slots), {}, {}
        for position, tensor in enumerate(self._subject.tensors):
            name = f"t{position}"
            is_parameter = tensor.requires_grad or isinstance(tensor, nn.Parameter)
            if position < len(self._slots):
                state[name] = tensor
            elif name in used and (is_parameter or name in written):
                if not tensor.is_leaf:
                    raise PlanError("it uses a tensor computed beforehand from one that requires grad; detach() that")
                label = f"captured_{len(slots) - len(self._slots)}"
                slots.append(Slot((label,), tensor.dtype, tuple(tensor.shape), is_parameter))
                state[name] = tensor
            elif name in used:
                if type(tensor) is not torch.Tensor:
                    raise PlanError(f"it uses a {type(tensor).__name__} from outside; make that an input, or state")
                constants[name] = tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        constants |= {f"c{at}": literal for at, literal in enumerate(self._literals) if f"c{at}" in used}
        names = [*(f"x{position}" for position in range(len(inputs))), *state, *constants]
        ids: dict[Id, Any] = {name: Ref(position) for position, name in enumerate(names)}

        merged: dict[str, Route] = {}
        for mode, inference in sorted(modes, key=lambda key: key[::-1], reverse=True):
            for case, clauses in modes[mode, inference]:
                operations, output = lowering.renamed(*_own_outputs(case.lowered, set(constants)), ids, len(names))
                route = Route(operations, output, None, guards.operations(clauses, sizes), inference)
                merged[repr(route)] = route if repr(route) in merged else route._replace(training=mode)
        arguments = self._subject.arguments
        is_flat = not arguments[1] and all(type(each) is Ref for each in arguments[0])
        program = Program(
            inputs, list(merged.values()), slots, list(constants.values()), None if is_flat else arguments
        )
        return program, list(state.values())


def _grown(example: Sequence[Input], free: Sequence[Place]) -> list[Place]:
    return [(position, at) for position, at in free if example[position].shape[at] <= 1]


def _guesses(example: Sequence[Input], second: bool) -> list[list[Place]]:
    """Where the batch may be, likeliest first. With `second`, a module takes the sequence first and then the batch."""
    options = []
    for each in example:
        rank = len(each.shape)
        if second and rank >= 3:
            options.append([(1, 0), (1,), (0,), ()])
        else:
            options.append([(0,), (1,), ()] if rank >= 3 else [(0,), (), (1,)][: rank + 1] if rank else [()])
    ranked = itertools.islice(itertools.product(*options), validation.TENSORS)
    choices = sorted(ranked, key=lambda choice: sum(map(list.index, options, choice)))[:_GUESSES]
    return [[(position, at) for position, places in enumerate(choice) for at in places] for choice in choices]


def _ties(lowered: Lowered, sample: Sequence[Input]) -> list[tuple[Place, Place]]:
    """Equal sizes of two inputs that the code mixes without ever comparing them, as attention does with its batch."""
    free = {
        (position, at): size
        for position, shape in enumerate(lowered.shapes)
        for at, size in enumerate(shape)
        if _is_free(lowered, (position, at))
    }
    mixed = [each.free_symbols for size in list(free.values())[:1] for each in internals.assumptions(size)]
    return [
        (left, right)
        for left, right in itertools.combinations(free, 2)
        if left[1] == right[1]
        and sample[left[0]].shape[left[1]] == sample[right[0]].shape[right[1]]
        and len(both := {internals.expression(free[left]), internals.expression(free[right])}) == 2
        and any(both <= symbols for symbols in mixed)
    ]


def _signature(lowered: Lowered, sample: Sequence[Input]) -> tuple[list[Input], Sizes]:
    """The inputs with a number for each size that stayed free, and those sizes in the sample."""
    free: dict[Any, int] = {}
    inputs = []
    for (dtype, shape), traced in zip(sample, lowered.shapes, strict=True):
        sizes = []
        for size, formula in zip(shape, map(internals.expression, traced), strict=True):
            if formula.free_symbols:
                free.setdefault(formula, size)
            sizes.append(~list(free).index(formula) if formula.free_symbols else size)
        inputs.append(Input(dtype, tuple(sizes)))
    return inputs, tuple(free.values())


def _own_outputs(lowered: Lowered, constants: set[Id]) -> tuple[list[Operation], Any]:
    """An output that shares a constant's memory is copied, so that no caller can change the plan through it."""
    operations = list(lowered.operations)

    def own(leaf: Any) -> Any:
        if type(leaf) is not Ref or not constants or constants.isdisjoint(effects.shared_with(operations, [leaf.id])):
            return leaf
        operations.append(Operation("clone", (leaf,), (f"copy{len(operations)}",)))
        return Ref(f"copy{len(operations) - 1}")

    return operations, structure.fill(lowered.output, own)


@contextlib.contextmanager
def other_mode(root: nn.Module) -> Iterator[None]:
    before = [(module, module.training) for module in root.modules()]
    try:
        root.train(not root.training)
        yield
    finally:
        for module, training in before:
            module.training = training
