"""The client's side of job frames: a call and its value as frames, and frames as the call's answer."""

from collections.abc import Iterator
from typing import Any

from syftnode.client.progress import Meter
from syftnode.protocol import job_calls, limits
from syftnode.protocol import messages as m
from syftnode.protocol.errors import ProtocolError, SyftError
from syftnode.protocol.job_calls import DATA, HEAD, AnswerHead, CallHead, WithValue
from syftnode.serde import blob_file
from syftnode.serde.registry import Reader
from syftnode.serde.stream import Assembler

Question = job_calls.Call | WithValue


def frames_of(request: int, question: Question, meter: Meter) -> Iterator[bytes]:
    call, parts = question, []
    if isinstance(question, WithValue):
        call, parts = question.call, [memoryview(part) for part in blob_file.pack_value(question.value)[1:]]
    yield HEAD + job_calls.encode(CallHead(request, call, tuple(map(len, parts))))  # type: ignore[arg-type]
    step = limits.CHUNK_BYTES
    yield from meter.sending((DATA + part[at : at + step] for part in parts for at in range(0, len(part), step)), parts)


class Answers:
    """Puts answers together. A value's tensors arrive straight in the memory that will hold them."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._begin(AnswerHead(0))

    def _begin(self, head: AnswerHead) -> None:
        self._head, self._parts = head, Assembler()
        self._part = self._offset = 0

    def add(self, frame: bytes) -> m.Reply | m.Failure | None:
        """The answer that this frame completes, if any."""
        body = memoryview(frame)[len(HEAD) :]
        if frame[: len(HEAD)] == HEAD:
            self._begin(head := job_calls.decode(body, AnswerHead))
            if head.error:
                return m.Failure(head.request, *head.error)
            return None if head.sizes else m.Reply(head.request, head.fields)
        sizes = self._head.sizes
        while body and self._part < len(sizes):
            size = sizes[self._part]
            chunk = self._part, size, self._offset, body[: size - self._offset]
            self._parts.add(chunk)
            self._meter.chunk_arrived(chunk)
            body, self._offset = body[len(chunk[3]) :], self._offset + len(chunk[3])
            if self._offset == size:
                self._part, self._offset = self._part + 1, 0
        if body:
            raise ProtocolError("a job frame runs past the end of its value")
        return self._finish() if sizes and self._part == len(sizes) else None

    def _finish(self) -> m.Reply | m.Failure:
        request, reader = self._head.request, Reader()
        tree: Any
        tree, *reader.blobs = self._parts.take()
        self._begin(AnswerHead(0))
        self._meter.message_arrived()
        try:
            return m.Reply(request, reader.value(blob_file.decode_tree(tree.view())))
        except SyftError as error:
            return m.Failure(request, error.code, f"the job's answer cannot be used: {error}")
