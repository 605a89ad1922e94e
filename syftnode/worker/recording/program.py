"""A request's program: the part of the record that some results need, as a list of Operations that stands alone."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from syftnode.datasets.parts import Parts
from syftnode.protocol import limits
from syftnode.protocol.errors import LimitError, ProtocolError, VersionError
from syftnode.protocol.messages import Operation, Ref
from syftnode.serde import fields
from syftnode.serde.blob_reader import BlobFileReader
from syftnode.serde.registry import Reader, Tree, Writer, array
from syftnode.worker.recording import assertions
from syftnode.worker.recording.recorded import Recorded, RecordedOp, Source, Value, ancestry

FORMAT_VERSION = 1


class RecordedProgram(NamedTuple):
    """Ids are whole numbers, each defined once."""

    sources: dict[int, Source]
    constants: dict[int, torch.Tensor]  # the requester's own tensors, as they were when they were used
    operations: Sequence[Tree]  # simplified Operations, with a layout for every result
    outputs: dict[int, str]  # what would leave the node, each with a name
    structure: Any  # what the requester asked for, with a Ref for each output

    @classmethod
    def read(cls, descriptor: int) -> "RecordedProgram":
        reader = BlobFileReader(descriptor)
        return cls.from_tree(reader, reader.tree)

    @classmethod
    def from_tree(cls, reader: Reader, tree: Tree) -> "RecordedProgram":
        version, *rest = array(tree)
        if version != FORMAT_VERSION:
            raise VersionError("this request was filed under a later release of syftnode; upgrade the node")
        sources, constants, operations, outputs, structure = rest
        program = cls(
            {fields.count(number): Source(*fields.texts(source)) for number, source in sources},
            {fields.count(number): reader.value(tree) for number, tree in constants},
            array(operations),
            {fields.count(number): fields.exactly(str, name) for number, name in outputs},
            reader.value(structure),
        )
        if any(type(constant) is not torch.Tensor or constant.requires_grad for constant in program.constants.values()):
            raise ProtocolError("a program's constants must be plain tensors")
        return program

    def inputs(self, datasets: Mapping[str, Parts]) -> dict[int, torch.Tensor]:
        return {number: datasets[source.dataset][source.part] for number, source in self.sources.items()}


def _needed(wanted: Sequence[Recorded], asserted: Sequence[RecordedOp]) -> list[RecordedOp]:
    """The steps behind these tensors, with the checks and the assertions on them, in their first order."""
    needed: set[RecordedOp] = set()

    def add(steps: Iterable[RecordedOp]) -> None:
        for step in ancestry(steps, known=needed):
            needed.add(step)
            if len(needed) > limits.REQUEST_OPERATIONS:
                raise LimitError(
                    f"a request may have {limits.REQUEST_OPERATIONS:,} operations, and this needs more; "
                    "use larger batches, or ask for an earlier result and go on from it"
                )

    add(step for tensor in wanted for step in tensor.makers())
    add(assertions.about(asserted, needed, wanted))
    return sorted(needed, key=lambda step: step.number)


class Compiler:
    """Gathers the outputs of one request, and then writes its program."""

    def __init__(self, asserted: Sequence[RecordedOp]) -> None:
        """`asserted` has all the assertions that the connection has made on private values."""
        self._asserted = asserted
        self._numbers: dict[tuple[int, int], int] = {}
        self._inputs: list[tuple[int, Any]] = []
        self._outputs: dict[int, tuple[str, Recorded]] = {}

    def __bool__(self) -> bool:
        return bool(self._outputs)

    def output(self, name: str, tensor: Recorded) -> Ref:
        ref = self._refer(tensor.value)
        self._outputs.setdefault(int(ref.id), (name, tensor))
        return ref

    def _refer(self, item: Any) -> Any:
        if type(item) is not Value:
            return [self._refer(each) for each in item] if type(item) is list else item
        key = id(item.origin), item.position
        if key not in self._numbers:
            self._numbers[key] = len(self._numbers)
            if type(item.origin) is not RecordedOp:
                self._inputs.append((self._numbers[key], item.origin))
        return Ref(self._numbers[key])

    def _operation(self, step: RecordedOp) -> Operation:
        args = tuple(self._refer(step.args))
        kwargs = tuple((name, self._refer(value)) for name, value in step.kwargs.items())
        results = tuple(layout and self._refer(Value(step, at)).id for at, layout in enumerate(step.layouts))
        return Operation(step.name, args, results, kwargs, tuple(step.layouts), step.rng)

    def tree(self, structure: Any, writer: Writer) -> Tree:
        steps = _needed([tensor for _, tensor in self._outputs.values()], self._asserted)
        operations = [writer.value(self._operation(step))[1] for step in steps]
        sources = [(number, tuple(origin)) for number, origin in self._inputs if type(origin) is Source]
        constants = [(number, writer.value(origin)) for number, origin in self._inputs if type(origin) is not Source]
        outputs = [(number, name) for number, (name, _) in self._outputs.items()]
        return FORMAT_VERSION, sources, constants, operations, outputs, writer.value(structure)
