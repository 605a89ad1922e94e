"""Sends a party's messages over a stream socket to each other party.

A frame is a step's number, a kind and a length, and then its words. A party whose step fails tells the others why, and
all go on to the next step, dropping what is left of the old one. The dealer receives only such failures, so it runs
ahead of the holders until its socket is full.
"""

import contextlib
import select
import socket
import struct
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from syftnode.crypto.sharing.errors import OutOfRange, StepError
from syftnode.crypto.sharing.party import PIECE_WORDS, Protocol, ProtocolRun
from syftnode.crypto.sharing.ring import Words
from syftnode.crypto.stream import WORD
from syftnode.process.failures import explain
from syftnode.protocol import errors
from syftnode.protocol.errors import RangeError, SharingError, SyftError
from syftnode.protocol.limits import KIB
from syftnode.worker.store import Inherited

# A party that is still connected may be busy with one large product, or with its user's other work.
TIMEOUT_SECONDS = 300.0

_HEADER = struct.Struct("<QII")
_WORDS, _FAILURE = 0, 1
_FAILURE_BYTES = 2 * KIB
_GATHERED_BYTES = 128 * KIB  # Less than this waits to go in one write with what follows it.
_GATHERED_PIECES = 512
_POLL_MILLISECONDS = 100
_FAILURE_FLUSH_SECONDS = 1.0


@contextlib.contextmanager
def translating_errors() -> Iterator[None]:
    """The protocols' errors as syftnode's."""
    try:
        yield
    except OutOfRange as error:
        raise RangeError(str(error)) from None
    except StepError as error:
        raise SharingError(str(error)) from None


def failure_of(error: Exception, node: str) -> SyftError:
    return error.error if isinstance(error, Inherited) else explain(error, "a step on shared values", node)


class _Link:
    def __init__(self, sock: socket.socket, name: str) -> None:
        sock.setblocking(False)
        self.socket, self.name = sock, name
        self.ended = False
        self.outgoing: deque[memoryview] = deque()
        self.unsent = 0
        self.arrived: deque[tuple[int, Words]] = deque()
        self.failures: deque[tuple[int, SyftError]] = deque()
        self._header = bytearray(_HEADER.size)
        self._body: np.ndarray | None = None
        self._unfilled = memoryview(self._header)

    def queue(self, number: int, kind: int, body: memoryview) -> None:
        self.outgoing += (memoryview(_HEADER.pack(number, kind, len(body))), body)
        self.unsent += _HEADER.size + len(body)

    def write(self) -> None:
        try:
            while self.outgoing:
                sent = self.socket.sendmsg(list(self.outgoing)[:_GATHERED_PIECES])
                self.unsent -= sent
                while self.outgoing and sent >= len(self.outgoing[0]):
                    sent -= len(self.outgoing.popleft())
                if sent:
                    self.outgoing[0] = self.outgoing[0][sent:]
        except BlockingIOError:
            pass
        except OSError:  # The other end has gone, but what it sent before may still be wanted.
            self.outgoing.clear()
            self.unsent = 0

    def read(self) -> None:
        """Take in what has come, up to the end of one frame."""
        try:
            while not self.ended:
                count = self.socket.recv_into(self._unfilled)
                self._unfilled = self._unfilled[count:]
                self.ended = not count
                if not self._unfilled and self._filled():
                    return
        except BlockingIOError:
            pass
        except OSError:
            self.ended = True

    def _filled(self) -> bool:
        number, kind, size = _HEADER.unpack(self._header)
        if self._body is None:
            self.ended = True  # unless there is room for the frame, and it is one that a party would send
            if 0 < size <= (_FAILURE_BYTES if kind else PIECE_WORDS * WORD.itemsize) and (kind or not size % 8):
                self._body = np.empty(size, np.uint8)
                self._unfilled, self.ended = self._body.data, False
            return False
        if kind == _WORDS:
            self.arrived.append((number, self._body.view(WORD)))
        else:
            code, _, text = self._body.tobytes().decode(errors="replace").partition(" ")
            self.failures.append((number, errors.from_code(code, text)))
        self._body, self._unfilled = None, memoryview(self._header)
        return True

    def catch_up(self, number: int) -> None:
        """Drop what is left of earlier steps, and raise the other end's failure in this one."""
        for frames in (self.arrived, self.failures):
            while frames and frames[0][0] < number:
                frames.popleft()
        if self.failures and self.failures[0][0] == number:
            raise Inherited(self.failures[0][1])


class PartyTransport:
    """`names` are all the parties', the dealer's last. `stop` returns an error to end a wait, or None."""

    def __init__(
        self,
        sockets: Mapping[int, socket.socket],
        names: Sequence[str],
        stop: Callable[[], SyftError | None] = lambda: None,
        patience: float | None = TIMEOUT_SECONDS,
    ) -> None:
        self._links = {other: _Link(sock, names[other]) for other, sock in sockets.items()}
        (self._index,) = set(range(len(names))) - set(sockets)
        self._node, self._dealer = names[self._index], len(names) - 1
        self._stop, self._patience = stop, patience

    def close(self) -> None:
        for link in self._links.values():
            link.socket.close()

    def swap(self, public: bytes) -> list[bytes]:
        """Every party's public key, in order. This comes before the first step."""
        for link in self._links.values():
            link.queue(0, _WORDS, memoryview(public))
        try:
            keys = {other: self._receive(0, link).tobytes() for other, link in self._links.items()}
            self._flush(0)
        except Inherited as inherited:
            raise inherited.error from None
        return [keys.get(index, public) for index in range(self._dealer + 1)]

    def drive(self, number: int, protocol: Protocol[Words]) -> Words:
        """Run a step to its end. If it fails at one party, every party that still needs that one raises the same."""
        try:
            with translating_errors():
                return self._drive(number, ProtocolRun(protocol))
        except Exception as cause:
            error = failure_of(cause, self._node)
        self._broadcast_failure(number, error)
        raise type(error)(*error.args)

    def _drive(self, number: int, run: ProtocolRun) -> Words:
        if self._index == self._dealer:
            for link in self._links.values():
                link.read()
                link.catch_up(number)
        while True:
            for recipient, words in run.advance():
                link = self._links[recipient]
                link.queue(number, _WORDS, words.view(np.uint8).data)
                if link.unsent > _GATHERED_BYTES:
                    link.write()
                    if self._index == self._dealer:
                        self._flush(number)
            if run.awaited is None:
                self._flush(number)
                assert run.result is not None
                return run.result
            run.deliver(run.awaited, self._receive(number, self._links[run.awaited]))

    def _broadcast_failure(self, number: int, error: SyftError) -> None:
        for link in self._links.values():
            link.queue(number, _FAILURE, memoryview(f"{error.code} {error}".encode()[:_FAILURE_BYTES]))
            link.write()
        deadline = time.monotonic() + _FAILURE_FLUSH_SECONDS
        while any(link.outgoing and not link.ended for link in self._links.values()) and time.monotonic() < deadline:
            self._pump(None)

    def _receive(self, number: int, link: _Link) -> Words:
        self._wait(number, link, lambda: bool(link.arrived or link.failures))
        if not link.arrived or link.arrived[0][0] != number:
            raise SharingError(f"node {link.name!r} has gone on to another step without this one; compute it again")
        return link.arrived.popleft()[1]

    def _flush(self, number: int) -> None:
        for link in self._links.values():
            if link.outgoing:
                self._wait(number, link, lambda link=link: not link.outgoing)  # type: ignore[misc]

    def _wait(self, number: int, link: _Link, ready: Callable[[], bool]) -> None:
        for each in self._links.values():
            each.write()
        heard = time.monotonic()
        while True:
            link.catch_up(number)
            if ready():
                return
            if link.ended:
                raise SharingError(f"the link to node {link.name!r} has ended; check that it is up, and compute again")
            if self._pump(link):
                heard = time.monotonic()
            elif reason := self._stop():
                raise reason
            elif self._patience is not None and time.monotonic() - heard > self._patience:
                raise SharingError(f"node {link.name!r} was silent for {self._patience:g} s; check that it is up")

    def _pump(self, awaited: _Link | None) -> bool:
        """Wait briefly, and move what can be moved. Two holders that write at once must read as well."""
        poller, watched = select.poll(), {}
        for other, link in self._links.items():
            reading = link is awaited or (bool(link.outgoing) and other != self._dealer)
            if not link.ended and (reading or link.outgoing):
                poller.register(link.socket, select.POLLIN * reading | select.POLLOUT * bool(link.outgoing))
                watched[link.socket.fileno()] = link
        events = poller.poll(_POLL_MILLISECONDS)
        for descriptor, event in events:
            if event & ~select.POLLOUT:
                watched[descriptor].read()
            watched[descriptor].write()
        return bool(events)
