"""A job process: it reviews one program, or runs one that the owner has approved. Only it ever reads private data."""

import contextlib
import os
import socket
from collections.abc import Sequence
from typing import IO, Any

import msgpack
import torch

from syftnode.datasets.mapped import map_dataset
from syftnode.jobs.joint.member import Member
from syftnode.jobs.joint.review import JointReview
from syftnode.jobs.program.interpreter import run
from syftnode.jobs.program.review import Review
from syftnode.jobs.training import tasks
from syftnode.process import allocator, ipc
from syftnode.process.devices import Device
from syftnode.process.failures import explain
from syftnode.protocol import limits
from syftnode.protocol.errors import LimitError, SyftError
from syftnode.serde.memory import bytes_of
from syftnode.worker.recording.joint_program import JointProgram
from syftnode.worker.recording.program import RecordedProgram

_PREVIEW_ELEMENTS = 1000


def _print(lines: Sequence[str], output: IO[bytes]) -> Any:
    output.writelines(line.encode("unicode_escape") + b"\n" for line in lines)


def _run_on_files(
    program: RecordedProgram, settings: dict[str, Any], files: Sequence[int], device: Device, running: Any
) -> list[Any]:
    # Memory that an operator leaves unwritten must not show what an earlier one kept there.
    allocator.clear_new_memory()
    mapped = (device.place(map_dataset(descriptor)) for descriptor in files)
    return run(program, dict(zip(settings["datasets"], mapped, strict=True)), device, running)


def _joint(
    settings: dict[str, Any], descriptors: Sequence[int], output: IO[bytes], device: Device, running: Any
) -> Any:
    """The descriptors are the program's, its datasets' and then the links'."""
    program = JointProgram.read(descriptors[0])
    review = JointReview(program, settings["datasets"], settings["member"])
    if settings["task"] == "review":
        return review.summary()
    if settings["task"] == "print":
        return _print(review.lines, output)
    terms, seat, numbers, first_link = review.terms, review.seat, review.own_inputs, 1 + len(settings["datasets"])
    del review
    own: list[torch.Tensor] | SyftError = []
    if program.own:
        try:
            results = _run_on_files(program.own, settings, descriptors[1:first_link], device, running)
            by_id = dict(zip(program.own.outputs, results, strict=True))
            own = [by_id[number] for number in numbers]
        except SyftError as error:
            own = error
    with contextlib.closing(Member(program, terms, seat, descriptors[first_link:])) as member:
        output.writelines(share.tobytes() for share in member.run(own))
    return None


def _work(settings: dict[str, Any], descriptors: Sequence[int], device: Device, running: Any) -> Any:
    if settings["task"] == "query":
        return tasks.query(settings, descriptors[0])
    output_file, program_file, *dataset_files = descriptors
    with os.fdopen(output_file, "wb") as output:
        if settings.get("member"):
            return _joint(settings, descriptors[1:], output, device, running)
        if settings["is_job"]:
            job = tasks.read_job(program_file, settings["datasets"])
            if settings["task"] == "review":
                return tasks.review(job, settings["datasets"][job.dataset])
            return _print(tasks.listing(job), output)
        program = RecordedProgram.read(program_file)
        review = Review(program, settings["datasets"])
        if settings["task"] == "review":
            return review.summary()
        if settings["task"] == "print":
            return _print(review.lines, output)
        del review
        results = _run_on_files(program, settings, dataset_files, device, running)
        if settings["task"] == "preview":
            torch.set_printoptions(threshold=_PREVIEW_ELEMENTS, linewidth=110)
            text = "".join(
                f"{name!r}: {result}\n" for name, result in zip(program.outputs.values(), results, strict=True)
            )
            output.write(text.encode())
        else:
            for result in results:
                output.write(bytes_of(result.cpu().resolve_conj().resolve_neg().contiguous()))
    return None


def main(settings: dict[str, Any], descriptors: Sequence[int], device: Device, running: Any) -> None:
    with socket.socket(fileno=descriptors[0]) as node:
        answer: tuple[str | None, Any]
        try:
            if settings["task"] == "train":
                return tasks.serve(node, settings, descriptors[1:], device)
            answer = None, _work(settings, descriptors[1:], device, running)
        except SyftError as error:
            answer = error.code, str(error)
        except Exception as cause:
            failure = explain(cause, "the program", settings["node"])
            answer = failure.code, str(failure)
        if len(msgpack.packb(answer)) > limits.FRAME_BYTES:
            answer = LimitError.code, "the request is too large to show to its owner; ask for fewer tensors at once"
        ipc.send(node, answer)
