"""An ordered stream of messages to one node, and the matching of its answers. It knows nothing of sockets.

`outbox.py` has the sending. Frames from the node come in through `deliver`, which never blocks and never sends.
"""

import asyncio
import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from threading import Thread
from typing import Any

from syftnode.client import job_frames, outage
from syftnode.client.deferred_errors import CALLER, DeferredErrors, any_thread, copy_of, has_ended
from syftnode.client.interrupts import OnInterrupt, Uninterrupted
from syftnode.client.outage import POLL_SECONDS, OutageError, SessionLostError
from syftnode.client.outbox import Outbox
from syftnode.protocol import errors, limits
from syftnode.protocol import messages as m
from syftnode.protocol.codes import Code
from syftnode.protocol.errors import NodeConnectionError, ProtocolError, SyftError
from syftnode.protocol.job_calls import is_job_frame
from syftnode.serde import simplify
from syftnode.serde.codecs import Codec
from syftnode.serde.registry import Reader, split
from syftnode.serde.stream import Assembler

_CALL = int(Code.CALL)
_CLOSING_PATIENCE = 2
_REPEATS = 3  # of a question whose session was lost


class _Answers(Reader):
    def __init__(self, hold: Callable[[m.Held], Any]) -> None:
        super().__init__()
        self._hold = hold

    def hold(self, held: m.Held) -> Any:
        return self._hold(held)


def _is_done(future: Future[Any], seconds: float) -> bool:
    try:
        future.exception(seconds)
    except TimeoutError:
        return False
    return True


class Channel(Outbox):
    def __init__(
        self,
        node: str,
        codec: Codec,
        transmit: Callable[[bytes], None],
        hold: Callable[[m.Held], Any],
        window: int = limits.WINDOW_BYTES,
    ) -> None:
        super().__init__(node, codec, transmit, window, OnInterrupt(self._cancel))
        self.ids: Iterator[int] = itertools.count(1)
        self._reader = _Answers(hold)
        self._chunks = Assembler()
        self.takes_job_calls = False  # whether the node process answers `protocol/job_calls.py`
        self._job_answers = job_frames.Answers(self._meter)
        self._pending: dict[m.Id, Future[Any]] = {}
        self.restarts = 0  # how many epochs ended with the node or the lease, and not just with a worker

    within = staticmethod(outage.at_most)

    @property
    def condition(self) -> str:
        """Open, closed or reconnecting, as far as this side knows."""
        return "closed" if self._errors.closed else "reconnecting" if self._errors.outage else "open"

    def send(self, message: Any) -> list[object]:
        """Send a message of any size. Returns what must be kept alive for as long as the node holds its contents."""
        writer = self._send(message)
        if sum(map(len, writer.blobs)) > self._window and not isinstance(message, m.Call):
            self.ask(None)  # It has waited for credit already, so a refusal can be raised here at little cost.
        return writer.keep

    # Asking

    def ask(self, message: Any) -> Any:
        """The node's answer. With None for a message, this only waits until all before it has run."""
        for _ in range(_REPEATS if outage.is_repeatable(message) else 0):
            with contextlib.suppress(SessionLostError):
                return self.ask_all((message,))[0]
        return self.ask_all((message,))[0]

    def ask_all(self, messages: Sequence[Any]) -> list[Any]:
        futures = self.submit(messages)
        with self._cancelling:
            for future in futures:
                if not _is_done(future, POLL_SECONDS):
                    self._await_slow(future)
        return self._answers(futures)

    def _await_slow(self, future: Future[Any]) -> None:
        with self._meter.waiting() as refresh:
            self._errors.check_outage()
            while not _is_done(future, POLL_SECONDS):
                self._errors.check_outage()
                refresh()

    async def ask_all_async(self, messages: Sequence[Any]) -> list[Any]:
        futures = await asyncio.to_thread(self._submit_for, CALLER.thread, messages)  # It may have to wait for credit.
        answers = asyncio.gather(*map(asyncio.wrap_future, futures), return_exceptions=True)
        try:
            while not (await asyncio.wait([answers], timeout=POLL_SECONDS))[0]:
                self._errors.check_outage()
        finally:
            answers.cancel()
        return self._answers(futures)

    def _submit_for(self, caller: Thread, messages: Sequence[Any]) -> list[Future[Any]]:
        own, CALLER.thread = CALLER.thread, caller
        try:
            return self.submit(messages)
        finally:
            CALLER.thread = own

    def submit(self, messages: Sequence[Any]) -> list[Future[Any]]:
        if self._errors.outage:  # A question that gives up here was never sent, and one that waits survives a restart.
            self._await(lambda: not self._errors.outage or bool(self._errors.closed))
        futures = []
        for message in messages:
            request, future = self._expect()
            try:
                if isinstance(message, job_frames.Question):
                    self._send_job_call(request, message)
                else:
                    self.send(m.Call(request, message))
            except BaseException:
                self._pending.pop(request, None)
                raise
            futures.append(future)
        self.flush()
        self._expect_idle_node()
        return futures

    def synchronize(self) -> None:
        """Wait for the queued work. Raise this thread's failures, or those that a thread left behind when it ended."""
        self.ask(None)
        self._errors.raise_failures(others=has_ended)

    def finish(self) -> None:
        """Wait for the queued work if the node can be reached, and raise any failure not yet raised."""
        try:
            if not self._errors.closed:
                with contextlib.suppress(OutageError, SessionLostError), outage.at_most(_CLOSING_PATIENCE):
                    self.ask(None)
        finally:
            self.raise_unheard()

    def raise_unheard(self) -> None:
        """Raise the failures that nobody has heard of, whichever thread caused them."""
        self._errors.raise_failures(others=any_thread)

    def settle(self, timeout: float) -> None:
        """Give the queued work a limited time to run, without raising its failures."""
        request, done = self._expect()
        self.queue(simplify(m.Call(request)))
        self.flush_if_free()
        if not (self._errors.closed or self._errors.outage):
            done.exception(timeout)

    def _expect(self) -> tuple[int, Future[Any]]:
        request = next(self._requests)
        future = self._pending[request] = Future()
        return request, future

    def _answers(self, futures: Sequence[Future[Any]]) -> list[Any]:
        if self._errors.failures:
            self._errors.raise_failures(*[error for future in futures if (error := future.exception())])
        for future in futures:
            if error := future.exception():
                raise copy_of(error)
        return [future.result() for future in futures]

    def cancel(self) -> None:
        """Have the node stop what it was sent. This goes at once, ahead of the outbox and whatever the credit."""
        self._put(self._codec.encode(simplify(m.Cancel())), self._epoch)

    def _cancel(self, interruption: KeyboardInterrupt) -> None:
        """Stop the node's work, and wait the few seconds that this can take. A second Ctrl-C ends the wait."""
        if self._errors.outage:  # A Cancel that arrived minutes later would only destroy work.
            interruption.add_note(f"Node {self.node!r} is out of reach. Work that was queued runs when it is back.")
            return
        epoch = self._epoch
        request, stopped = self._expect()
        with Uninterrupted():
            self.cancel()
            self._put(self._codec.encode(simplify(m.Call(request))), epoch)
        with contextlib.suppress(TimeoutError):
            if not self._errors.closed:
                stopped.exception(limits.CANCEL_FINISH_SECONDS + limits.CANCEL_KERNEL_SECONDS + 5)
        if self._epoch != epoch:
            for failure in self._errors.take_failures():
                interruption.add_note(str(failure.error))

    # Receiving

    def deliver(self, frame: bytes) -> None:
        """Take a frame from the node. A SyftError from here means that the node cannot be understood."""
        if is_job_frame(frame):
            if answer := self._job_answers.add(frame):
                self._act_on(answer)
            return
        code, fields = tree = split(self._codec.decode(frame))
        if code == Code.CHUNK:
            self._chunks.add(fields)
            self._meter.chunk_arrived(fields)
            return
        self._reader.blobs = self._chunks.take()
        self._meter.message_arrived()
        try:
            message = self._reader.value(tree)
        except SyftError as error:
            if code != Code.REPLY or not fields:
                raise
            message = m.Failure(
                fields[0], error.code, f"node {self.node!r} sent an answer that cannot be used: {error}"
            )
        finally:
            self._reader.blobs = []
        if self._verbose:
            self._log("from", tree)
        self._act_on(message)

    def _act_on(self, message: Any) -> None:
        match message:
            case m.Reply(request, value):
                self._senders.answered(request, self._epoch)
                self._settle(request, value, None)
            case m.Failure(None, kind, text):
                self._errors.report(errors.from_code(kind, text), self._threads_at_work()[0])
            case m.Failure(request, kind, text):
                self._settle(request, None, errors.from_code(kind, text))
            case m.Credit(processed):
                with self._credit:
                    self._credited = processed
                    self._credit.notify_all()
            case m.Reset(kind, text):
                loss = errors.from_code(kind, text)
                for thread in dict.fromkeys(self._threads_at_work()):
                    self._errors.report(loss, thread)
                self._outbox.clear()
                self.restart(loss)
            case m.Welcome():
                pass
            case _:
                raise ProtocolError(f"node {self.node!r} sent a message that no client takes")

    def restart(self, loss: SyftError) -> None:
        """The node has forgotten all that it was sent. What is still in the outbox goes to its fresh session."""
        self._loss, self._credited, self._chunks = loss, 0, Assembler()
        self._epoch += 1
        self.restarts += isinstance(loss, SessionLostError)
        asked = set(self._pending)
        unsent = [entry for entry in self._outbox.copy() if not isinstance(entry, Thread)]
        self._abandon(asked - {tree[1][0] for tree in unsent if tree[0] == _CALL}, loss)

    def close(self, reason: SyftError) -> None:
        """Fail every call, now and later, for this reason."""
        self._errors.close(reason)
        self._outbox.clear()
        self._abandon(set(self._pending), reason)

    def disown(self) -> None:
        """In a forked child, which would otherwise repeat the parent's messages and reuse its ids."""
        self._sending, self._credit = threading.RLock(), threading.Condition()
        self._pending, self._errors = {}, DeferredErrors()
        reason = f"the connection to node {self.node!r} belongs to the process that this one was forked from"
        self.close(NodeConnectionError(f"{reason}; connect again here, or give a DataLoader num_workers=0"))

    def _settle(self, request: Any, value: Any, error: SyftError | None) -> None:
        if future := self._pending.pop(request, None):
            with contextlib.suppress(InvalidStateError):  # An awaiting task was cancelled.
                future.set_exception(error) if error else future.set_result(value)

    def _abandon(self, requests: set[m.Id], error: SyftError) -> None:
        for request in requests:
            self._settle(request, None, error)
        self._wake()
