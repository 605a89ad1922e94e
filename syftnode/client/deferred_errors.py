"""What has gone wrong on a connection, kept until the thread that caused it can raise it."""

import threading
from collections.abc import Callable
from threading import Thread

from syftnode.client.outage import Outage
from syftnode.protocol.errors import SyftError

_FAILURES_KEPT = 5  # for each thread, and for all the threads that have ended


class _Caller(threading.local):
    def __init__(self) -> None:
        self.thread = threading.current_thread()


# The thread on whose behalf this one uses a connection. It is this one itself, unless it sends for an event loop.
CALLER = _Caller()


def afresh(error: BaseException) -> BaseException:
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
        self.is_known = False  # whether another thread has raised it


class DeferredErrors:
    def __init__(self) -> None:
        self.failures: list[_Failure] = []  # what the node reported, and its thread has not yet been told
        self.closed: SyftError | None = None
        self.outage: Outage | None = None
        self.is_any = False  # of those three
        self._lock = threading.Lock()

    def report(self, error: SyftError, thread: Thread) -> None:
        with self._lock:
            ended = has_ended(thread)
            earlier = [each for each in self.failures if each.thread is thread or (ended and has_ended(each.thread))]
            # The first few say what went wrong, and the last how it ended.
            dropped = [each for each in earlier if ended and each.is_known] or earlier[_FAILURES_KEPT:]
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
        """The caller's own, and then those of the threads that `others` picks, unless they have been raised."""
        caller = CALLER.thread
        with self._lock:
            own = [each for each in self.failures if each.thread is caller]
            foreign = [each for each in self.failures if each not in own and others and others(each.thread)]
            self.failures = [each for each in self.failures if each not in own and each not in foreign]
            self.is_any = bool(self.failures or self.closed or self.outage)
        return own + [each for each in foreign if not each.is_known]

    def raise_any(self) -> None:
        self.raise_failures()
        if self.closed:
            raise afresh(self.closed)
        self.check_outage()

    def raise_failures(self, *also: BaseException, others: Callable[[Thread], bool] | None = None) -> None:
        """`also` has the errors of the caller's own questions, which it raises next if this does not raise."""
        failures = self.take_failures(others)
        for other in self.failures:
            # A lost worker is reported to several threads, and a question about a failed result gets the same text.
            other.is_known |= any(each.error is other.error for each in failures)
            other.is_known |= not failures and any(str(error).startswith(str(other.error)) for error in also)
        if not failures:
            return
        first = afresh(failures[0].error)
        if failures[0].thread is not CALLER.thread:
            first.add_note(f"The thread {failures[0].thread.name!r} caused this, and was never told.")
        for text in dict.fromkeys(map(str, (*(each.error for each in failures), *also))):
            if not text.startswith(str(first)):
                first.add_note(f"After that: {text}")
        raise first

    def check_outage(self) -> None:
        if (outage := self.outage) and not self.closed:
            outage.check()
