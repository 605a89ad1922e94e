"""Errors on a connection, kept until the thread that caused each one can raise it."""

import threading
from collections.abc import Callable
from threading import Thread

from syftnode.client.outage import Outage
from syftnode.protocol.errors import SyftError, WorkerLostError

_FAILURES_KEPT = 5  # for each thread, and for all the threads that have ended


class _Caller(threading.local):
    def __init__(self) -> None:
        self.thread = threading.current_thread()


# The thread that errors are reported to: the current one, unless that is sending for an event loop's thread.
CALLER = _Caller()


def copy_of(error: BaseException) -> BaseException:
    """A copy to raise, since other threads may be raising this too."""
    return type(error)(*error.args)


def has_ended(thread: Thread) -> bool:
    return not thread.is_alive()


def any_thread(_: Thread) -> bool:
    return True


class _Failure:
    def __init__(self, thread: Thread, error: SyftError) -> None:
        self.thread = thread
        self.error = error
        self.was_raised = False  # whether another thread has raised it


class DeferredErrors:
    def __init__(self) -> None:
        self.failures: list[_Failure] = []  # what the node reported, and its thread has not yet been told
        self.closed: SyftError | None = None
        self.outage: Outage | None = None
        self.is_any = False  # whether any of those three is set
        self._lock = threading.Lock()

    def report(self, error: SyftError, thread: Thread) -> None:
        with self._lock:
            ended = has_ended(thread)
            earlier = [each for each in self.failures if each.thread is thread or (ended and has_ended(each.thread))]
            # The first few say what went wrong, and the last how it ended.
            dropped = [each for each in earlier if ended and each.was_raised] or earlier[_FAILURES_KEPT:]
            self.failures = [*(each for each in self.failures if each not in dropped), _Failure(thread, error)]
            self.is_any = True

    def close(self, reason: SyftError) -> None:
        with self._lock:
            self.closed = self.closed or reason
            self.is_any = True

    def set_outage(self, outage: Outage | None) -> None:
        with self._lock:
            self.outage = outage
            self.is_any = bool(self.failures or self.closed or outage)

    def take_failures(self, others: Callable[[Thread], bool] | None = None) -> list[_Failure]:
        """Remove and return the caller's failures, then any not yet raised of the threads that `others` selects."""
        caller = CALLER.thread
        with self._lock:
            own = [each for each in self.failures if each.thread is caller]
            foreign = [each for each in self.failures if each not in own and others and others(each.thread)]
            self.failures = [each for each in self.failures if each not in own and each not in foreign]
            self.is_any = bool(self.failures or self.closed or self.outage)
        return own + [each for each in foreign if not each.was_raised]

    def _take_unheard_losses(self) -> list[_Failure]:
        """Why a worker was lost, if only a thread that has since ended was told. The caller has just missed it."""
        with self._lock:
            ended = [each for each in self.failures if has_ended(each.thread) and not each.was_raised]
            losses = [each for each in ended if isinstance(each.error, WorkerLostError)]
            self.failures = [each for each in self.failures if each not in losses]
            self.is_any = bool(self.failures or self.closed or self.outage)
        return [_Failure(CALLER.thread, each.error) for each in losses]

    def raise_any(self) -> None:
        self.raise_failures()
        if self.closed:
            raise copy_of(self.closed)
        self.check_outage()

    def raise_failures(self, *also: BaseException, others: Callable[[Thread], bool] | None = None) -> None:
        """`also` has the errors of the caller's own calls, which it raises next if this does not raise."""
        failures = self.take_failures(others)
        if any(isinstance(error, WorkerLostError) for error in (*(each.error for each in failures), *also)):
            failures = self._take_unheard_losses() + failures
        for other in self.failures:
            # A lost worker is reported to several threads, and a call on a failed result gets the same text.
            other.was_raised |= any(each.error is other.error for each in failures)
            other.was_raised |= not failures and any(str(error).startswith(str(other.error)) for error in also)
        if not failures:
            return
        first = copy_of(failures[0].error)
        if failures[0].thread is not CALLER.thread:
            first.add_note(f"The thread {failures[0].thread.name!r} caused this, and was never told.")
        for text in dict.fromkeys(map(str, (*(each.error for each in failures), *also))):
            if not text.startswith(str(first)):
                first.add_note(f"After that: {text}")
        raise first

    def check_outage(self) -> None:
        if (outage := self.outage) and not self.closed:
            outage.check()
