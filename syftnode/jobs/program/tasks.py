"""What a job process does with a recorded program."""

from collections.abc import Iterator

import torch

from syftnode.jobs.context import Context
from syftnode.jobs.kind import Review
from syftnode.jobs.program import interpreter
from syftnode.jobs.program.review import ProgramCheck
from syftnode.process import allocator
from syftnode.serde.memory import bytes_of
from syftnode.worker.recording.program import RecordedProgram

_PREVIEW_ELEMENTS = 1000


def review(context: Context) -> Review:
    return ProgramCheck(RecordedProgram.read(context.program), context.datasets).review()


def listing(context: Context) -> list[str]:
    return ProgramCheck(RecordedProgram.read(context.program), context.datasets).lines


def compute(program: RecordedProgram, context: Context) -> list[torch.Tensor]:
    """The outputs of a program that has been checked."""
    # Memory that an operator leaves unwritten must not show what an earlier one kept there.
    allocator.clear_new_memory()
    return interpreter.run(program, context.rows(), context.device, context.running)


def _results(context: Context) -> list[tuple[str, torch.Tensor]]:
    program = RecordedProgram.read(context.program)
    ProgramCheck(program, context.datasets)
    return list(zip(program.outputs.values(), compute(program, context), strict=True))


def run(context: Context) -> Iterator[memoryview]:
    return (bytes_of(result.cpu().resolve_conj().resolve_neg().contiguous()) for _, result in _results(context))


def preview(context: Context) -> str:
    torch.set_printoptions(threshold=_PREVIEW_ELEMENTS, linewidth=110)
    return "".join(f"{name!r}: {result}\n" for name, result in _results(context))
