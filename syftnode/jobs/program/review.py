"""Checks a program, and says what its owner needs to know. It runs in a fresh process that has no private data, since
the worker that wrote the program has run a user's operators and is not believed."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from syftnode.datasets.schema import About, fields_of, part_facts
from syftnode.jobs.kind import Caution, Output, Reading, Review
from syftnode.jobs.program import cautions, columns, cost, dependence
from syftnode.jobs.program.gaps import GapWatch
from syftnode.jobs.program.kind import UNMEASURED
from syftnode.jobs.program.provenance import Provenance, Shape
from syftnode.ops import allowlist, internals
from syftnode.ops.allowlist import Operator
from syftnode.ops.layout import Layout
from syftnode.protocol import limits
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import LimitError, ObjectNotFoundError, ProtocolError
from syftnode.protocol.messages import Operation, Ref
from syftnode.serde.registry import Reader
from syftnode.worker.host import layout_of
from syftnode.worker.recording.footprint import Footprint
from syftnode.worker.recording.program import RecordedProgram

_SHOWN_FIRST, _SHOWN_LAST = 150, 50  # lines of a long program that are kept with the request
SHOWN_VALUES = 40  # elements of a constant; one with none is not listed, as it may be a billion empty rows
_LINE_CHARACTERS = 400
_MOST_MASKS = 200
_NAMES_SHOWN = 8  # of the columns on one line

# Measuring takes 60 runs or more, each on a copy of the rows, and keeps every number of each result.
_MOST_MEASURED_SECONDS = 60
_MOST_MEASURED_VALUES = 100_000_000
_MOST_MEASURED_NUMBERS = 200_000


def operations(program: RecordedProgram) -> Iterator[Operation]:
    reader = Reader()
    return (reader.value((int(Code.OPERATION), fields)) for fields in program.operations)


def refs(value: Any) -> list[Any]:
    leaves = internals.tree_leaves(value, is_leaf=lambda leaf: type(leaf) is Ref)
    return [leaf.id for leaf in leaves if type(leaf) is Ref]


def abridged(whole: list[str]) -> dict[str, Any]:
    """As much of a listing as is kept with a request, and whether that is less than all."""
    lines = whole
    if len(lines) > _SHOWN_FIRST + _SHOWN_LAST:
        skipped = f"... {len(lines) - _SHOWN_FIRST - _SHOWN_LAST:,} more lines ..."
        lines = [*lines[:_SHOWN_FIRST], skipped, *lines[-_SHOWN_LAST:]]
    lines = [line if len(line) <= _LINE_CHARACTERS else line[:_LINE_CHARACTERS] + " ..." for line in lines]
    return {"program": lines, "abridged": lines != whole}


def _kind(layout: Layout) -> str:
    return f"{layout.wire[0]}{list(layout.shape)}"


def _column_names(about: About, part: str) -> Sequence[str]:
    return {"data": about["columns"], "targets": about["targets"]}.get(part, part.split(":", 1)[1:])


def _columns_with_gaps(about: About, part: str) -> dict[int, str]:
    """Those of a table that this part has, by their places. An array's NaN are torch's own affair."""
    with_gaps = {field.name for field in fields_of(about).values() if field.gaps and not field.part}
    return {place: name for place, name in enumerate(_column_names(about, part)) if name in with_gaps}


class ProgramCheck:
    def __init__(self, program: RecordedProgram, datasets: dict[str, Any], verb: str = "release") -> None:
        """`datasets` has what the node says of each private dataset, and its version. `verb` is done to the outputs."""
        self._program = program
        self._datasets = datasets
        self.layouts: dict[Any, Layout] = {}
        self.names: dict[Any, str] = {}
        self._footprints: dict[tuple[str, str], Footprint] = {}
        self._windows: dict[int, Footprint] = {}  # the ids that are a dataset's tensor, or a view of one
        self._changed: set[int] = set()  # the ids that have been written to, or could be under another name
        self.counts: Counter[str] = Counter()
        self._random = False
        self.provenance = Provenance()
        self._gaps = GapWatch(is_encoded=verb == "share")
        self._with_gaps: dict[Footprint, tuple[str, dict[int, str]]] = {}  # a dataset, and columns by their places
        self.lines: list[str] = []
        self.columns = columns.ColumnNames(self.layouts, program.constants)
        self._tables: dict[Footprint, tuple[Layout, Sequence[str]]] = {}
        self._seconds = 0.0
        self.masks: dict[Any, int] = {}  # the ids of values with one truth for each of so many records

        for number, source in program.sources.items():
            about = datasets.get(source.dataset)
            facts = about and about["version"] == source.version and part_facts(about, source.part)
            if not about or not facts:
                raise ObjectNotFoundError(f"the dataset {source.dataset[:80]!r} has changed or gone; open it again")
            column = source.part.partition(":")[2]
            self._define(number, source.dataset + (f"[{column!r}]" if column else f".{source.part}"), layout_of(facts))
            self.provenance.start(number, self.layouts[number].shape[0])
            self._windows[number] = self._footprints.setdefault(source[:2], Footprint(self.layouts[number]))
            names = _column_names(about, source.part)
            if self.layouts[number].shape[1:] == (len(names),):
                self._tables[self._windows[number]] = self.layouts[number], names
            if names and math.prod(self.layouts[number].shape[1:]) == len(names):
                self.columns.of[number] = tuple(names)
            if with_gaps := _columns_with_gaps(about, source.part):
                self._with_gaps[self._windows[number]] = source.dataset, with_gaps
                self._note_gaps(number)
        for position, (number, constant) in enumerate(program.constants.items(), 1):
            self._define(number, f"input{position}", Layout.of(constant))
            values = f" {constant.tolist()}" if 0 < constant.numel() <= SHOWN_VALUES else ""
            self.lines.append(f"input{position} = the requester's {_kind(self.layouts[number])}{values}")
        if (
            len(program.operations) > limits.REQUEST_OPERATIONS
            or not 0 < len(program.outputs) <= limits.REQUEST_OUTPUTS
        ):
            raise LimitError(
                f"a request may have {limits.REQUEST_OPERATIONS:,} operations and {limits.REQUEST_OUTPUTS:,} results"
            )
        for operation in operations(program):
            self._read(operation)
        for number, name in program.outputs.items():
            self._use(number)
            self.lines.append(f"{verb} {self.names[number]} as {name!r}")

    def _define(self, number: Any, name: str, layout: Layout) -> None:
        if type(number) is not int or number in self.layouts:
            raise ProtocolError("each id in a program is a whole number, and is defined once")
        self.layouts[number], self.names[number] = layout, name

    def _use(self, number: int, window: bool = True) -> None:
        if number not in self.layouts:
            raise ProtocolError("a program uses an id before it is defined")
        if window and number in self._windows:
            self._windows[number].add(self.layouts[number])

    def _show(self, value: Any) -> str:
        if type(value) is Ref:
            return self.names[value.id]
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._show, value))}]"
        if value is None or isinstance(value, int | float | complex | str | torch.dtype | torch.memory_format):
            return repr(value)
        if isinstance(value, torch.device | torch.layout):
            return str(value)
        raise ProtocolError(f"a {type(value).__name__} cannot be an argument in a request; send it as a tensor first")

    def _read(self, operation: Operation) -> None:
        op = allowlist.find(operation.name)
        kwargs = dict(operation.kwargs)
        used = refs((operation.args, kwargs))
        if len(kwargs) != len(operation.kwargs):
            raise ProtocolError("an operation names an argument twice")
        if op.packet == "set_" or (op.random and operation.rng is None):
            raise ProtocolError(f"{op} cannot be part of a request in this form")
        is_view = (op.views and not op.composite) or op.relayouts
        picked = self._pick(op.name, operation.args) if not kwargs else False
        for position, number in enumerate(used):
            self._use(number, window=not (position == 0 and (is_view or picked)))
            if number in self._windows and not is_view and "as_strided" in op.packet:
                self._windows[number].add_all()
        written = [] if op.relayouts else op.written_places(operation.args, kwargs)
        targets = refs([allowlist.at(place, operation.args, kwargs) for place in written])
        self._changed.update(targets)
        self.counts[op.packet] += 1
        self._random |= op.random

        shown = [*map(self._show, operation.args), *(f"{name}={self._show(value)}" for name, value in kwargs.items())]
        defined = []
        for number, wire in zip(operation.results, operation.layouts or (None,) * len(operation.results), strict=True):
            if number is not None:
                if wire is None:
                    raise ProtocolError("every result in a program needs a layout")
                self._define(number, f"v{len(self.layouts)}", Layout(wire))
                defined.append(number)
                self._note_sharing(number, used, is_view, may_share=op.views or op.writes or op.composite)
        inputs, results = ([(each, self.layouts[each].shape) for each in ids] for ids in (used, [*defined, *targets]))
        adds = op.packet.removesuffix("_") == "index_put" and True in (*operation.args[3:], kwargs.get("accumulate"))
        self.provenance.follow(op, inputs, results, adds)
        if self._with_gaps:
            self._gaps.follow(op, operation, used, {each: self.layouts[each] for each in (*defined, *targets)})
            for number in defined:
                self._note_gaps(number)
        if not is_view:
            self._seconds += cost.seconds(op.packet, *([shape for _, shape in each] for each in (inputs, results)))
        self._follow_columns(op, operation, used, defined)
        for number in defined if len(self.masks) < _MOST_MASKS else ():
            if (
                self.layouts[number].dtype is torch.bool
                and self.provenance.records(number) == self.layouts[number].numel
            ):
                self.masks[number] = self.layouts[number].numel
        names = "".join(f"{self.names[number]}, " for number in defined).removesuffix(", ")
        kinds = ", ".join(_kind(self.layouts[number]) for number in defined)
        call = f"{op.name}({', '.join(shown)})"
        self.lines.append(f"{names} = {call}  # {kinds}{self._chosen(defined[0], used)}" if defined else call)

    def _follow_columns(self, op: Operator, operation: Operation, used: list[int], defined: list[Any]) -> None:
        self.columns.follow(op, operation, used, defined, self._changed)
        for number in defined:
            if table := self._tables.get(self._windows.get(number)):  # type: ignore[arg-type]
                self.columns.of.pop(number, None)
                if names := columns.of_view(self.layouts[number], *table):
                    self.columns.of[number] = names

    def _chosen(self, number: Any, used: list[int]) -> str:
        """The names of its columns, on the line that chooses them."""
        names = self.columns.of.get(number)
        if not names or any(self.columns.of.get(each) == names for each in used):
            return ""
        more = f" and {len(names) - _NAMES_SHOWN:,} more" * (len(names) > _NAMES_SHOWN)
        return f", of {', '.join(names[:_NAMES_SHOWN])}{more}"

    def _note_sharing(self, number: Any, used: list[int], is_view: bool, may_share: bool) -> None:
        if used and is_view and used[0] in self._windows:
            self._windows[number] = self._windows[used[0]]
        elif used and may_share:
            self._changed.update(used)

    def _pick(self, name: str, args: tuple[Any, ...]) -> bool:
        """If this takes rows or columns of a dataset by a list of the requester's, note just those."""
        if name == "index_select" and len(args) == 3:
            source, dimension, index = args
        elif name == "index.Tensor" and len(args) == 2 and type(args[1]) is list and args[1]:
            source, dimension, index = args[0], len(args[1]) - 1, args[1][-1]
            if any(each is not None for each in args[1][:-1]):
                return False
        else:
            return False
        if type(source) is not Ref or type(index) is not Ref or source.id not in self._windows:
            return False
        if index.id in self._changed or index.id not in self._program.constants or type(dimension) is not int:
            return False
        window, constant = self._windows[source.id], self._program.constants[index.id]
        return window.add_picked(self.layouts[source.id], dimension, constant)

    def _note_gaps(self, number: Any) -> None:
        if (window := self._windows.get(number)) and window in self._with_gaps:
            (dataset, columns), has = self._with_gaps[window], window.columns_of(self.layouts[number])
            self._gaps.note(number, ((dataset, name) for place, name in columns.items() if has[place]))

    def checked_readings(self) -> dict[str, Reading]:
        """The readings of a program that is being filed, which is refused if it would lose gaps."""
        readings = self.readings()
        targets = {name: self._datasets[name]["targets"] * reading.targets for name, reading in readings.items()}
        self._gaps.check(lambda column: column[1] in (*readings[column[0]].columns, *targets[column[0]]))
        return readings

    def review(self, seconds: float) -> Review:
        """`seconds` is the node's limit for a job."""
        outputs = [
            Output(name, layout.wire[0], layout.shape, number, layout.numel * layout.dtype.itemsize)
            for number, name in self._program.outputs.items()
            for layout in [self.layouts[number]]
        ]
        results = [cautions.Result(each.name, each.shape, self.provenance.records(each.id)) for each in outputs]
        warnings = self.warnings(results)
        if len(cautions.told(warnings, self._program.outputs)) < len(outputs) and not self.is_measurable(
            warnings, seconds
        ):
            warnings.append(UNMEASURED)
        return Review(
            datasets=self.checked_readings(),
            outputs=outputs,
            bytes=sum(output.bytes or 0 for output in outputs),
            warnings=warnings,
            operators=dict(self.counts.most_common()),
            **abridged(self.lines),
        )

    def readings(self) -> dict[str, Reading]:
        return {name: self._reading(name) for name, _ in self._footprints}

    def _reading(self, name: str) -> Reading:
        about = self._datasets[name]
        own = {part: footprint for (dataset, part), footprint in self._footprints.items() if dataset == name}
        data, targets = own.get("data"), own.get("targets")
        columns = data.column_names(about["columns"]) if data else []
        columns += [part.partition(":")[2] for part, footprint in own.items() if ":" in part and footprint.rows.any()]
        total, read = about["tensors"]["data"]["shape"][0], len(self.rows_read(name))
        return Reading(
            about["version"], total, read, list(dict.fromkeys(columns)), bool(targets and targets.rows.any())
        )

    def rows_read(self, name: str) -> np.ndarray:
        own = [footprint.rows for (dataset, _), footprint in self._footprints.items() if dataset == name]
        return np.flatnonzero(np.logical_or.reduce(own))

    def sources(self) -> list[cautions.Source]:
        return [
            cautions.Source(name, reading, about["people"] or reading.rows, about["min_cell"])
            for name, reading in self.readings().items()
            for about in [self._datasets[name]]
        ]

    def is_measurable(self, warnings: Sequence[Caution], seconds: float) -> bool:
        """Whether the outputs that these warnings leave in doubt can be measured in good time."""
        program, told = self._program, cautions.told(warnings, self._program.outputs)
        runs = sum(dependence.SCREENINGS * dependence.groups_for(each.min_cell) for each in self.sources())
        values = sum(self.layouts[number].numel for number in program.sources)
        numbers = sum(self.layouts[number].numel for number in program.outputs.keys() - told)
        is_small = values <= _MOST_MEASURED_VALUES and numbers <= _MOST_MEASURED_NUMBERS
        return is_small and runs * self._seconds <= min(_MOST_MEASURED_SECONDS, seconds / 10)

    def warnings(self, results: Sequence[cautions.Result], inputs: Iterable[Shape] = ()) -> list[Caution]:
        """`inputs` are the requester's, beside the program's constants."""
        given = {
            size for shape in (*inputs, *(each.shape for each in self._program.constants.values())) for size in shape
        }
        numbers = sum(math.prod(each.shape) for each in results if each.records is None)
        sources = self.sources()
        found = cautions.of_results(results, sources)
        for source in sources:
            width = sum(each.values_read for (name, _), each in self._footprints.items() if name == source.name)
            found += cautions.of_source(source, numbers, width, given)
        return found + [cautions.KNOWN_NOISE] * self._random
