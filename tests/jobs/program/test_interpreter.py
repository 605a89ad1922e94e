"""An approved program runs as it was reviewed, or fails."""

import weakref

import pytest
import torch

import syftnode as sy
from syftnode.jobs.program.interpreter import compiled
from syftnode.ops import allowlist
from syftnode.ops.layout import Layout
from syftnode.process.devices import Device
from syftnode.process.ipc import IDLE
from syftnode.protocol.errors import ReadOnlyError
from syftnode.protocol.messages import Operation, Ref
from syftnode.serde import simplify
from syftnode.worker.recording.program import RecordedProgram
from syftnode.worker.recording.recorded import Source

ROWS = torch.arange(6.0).view(3, 2)
LIKE_ROWS = (Layout.of(ROWS).wire,)


def output_of(*operations, device=None, running=None):
    """The rows have the id 0, and the output is the last result."""
    trees = [simplify(operation)[1] for operation in operations]
    program = RecordedProgram({0: Source("d", "data", "1")}, {}, trees, {operations[-1].results[-1]: "result"}, None)
    return compiled(program, device or Device(), running or [IDLE])({0: ROWS})[0]


def unary(name, source, result, layouts=LIKE_ROWS, rng=None):
    return Operation(name, (Ref(source),), (result,), (), layouts, rng)


def test_the_rows_are_read_only_through_any_view():
    with pytest.raises(ReadOnlyError):
        output_of(unary("alias", 0, 1), unary("neg_", 1, 2))
    assert ROWS.equal(torch.arange(6.0).view(3, 2))


def test_a_result_has_its_reviewed_shape_or_fails():
    with pytest.raises(sy.OperationError, match=r"aten\.neg failed.*shape \(3, 2\)"):
        output_of(unary("neg", 0, 1, (Layout.of(ROWS.sum()).wire,)))


def test_a_result_that_is_no_tensor_is_never_an_output():
    scalar = (Layout.of(ROWS.sum()).wire,)
    with pytest.raises(sy.OperationError, match="gave no tensor"):
        output_of(unary("sum", 0, 1, scalar), unary("_local_scalar_dense", 1, 2, scalar))


def test_random_numbers_come_from_the_recorded_seed():
    expected = torch.rand(3, 2, generator=torch.Generator().manual_seed(7))
    assert output_of(unary("rand_like", 0, 1, rng=7)).equal(expected)


def test_each_operator_is_named_while_it_runs_and_dead_values_are_freed():
    running, seen, results = [IDLE], [], []

    class Watched(Device):
        def call(self, op, args, kwargs):
            seen.append((allowlist.NAMES[running[0]], sum(each() is not None for each in results)))
            results.append(weakref.ref(result := op.call(*args, **kwargs)))
            return result

    result = output_of(unary("neg", 0, 1), unary("abs", 1, 2), unary("neg", 2, 3), device=Watched(), running=running)
    assert (result.tolist(), running) == ((-ROWS).tolist(), [IDLE])
    assert seen == [("neg", 0), ("abs", 1), ("neg", 1)]
