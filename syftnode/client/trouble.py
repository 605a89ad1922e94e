"""What has gone wrong on a connection, kept until a call can raise it."""

import threading

from syftnode.client.outage import Outage
from syftnode.protocol.errors import SyftError

_FAILURES_KEPT = 5


def afresh(error: BaseException) -> BaseException:
    """A copy to raise, since other threads may be raising this too."""
    return type(error)(*error.args)


class Trouble:
    def __init__(self) -> None:
        self.failures: list[SyftError] = []  # what the node reported, and the user has not yet been told
        self.closed: SyftError | None = None
        self.outage: Outage | None = None
        self.is_any = False  # of those three
        self._lock = threading.Lock()

    def report(self, error: SyftError) -> None:
        with self._lock:
            del self.failures[_FAILURES_KEPT:]  # The first few say what went wrong, and the last how it ended.
            self.failures.append(error)
            self.is_any = True

    def close(self, reason: SyftError) -> None:
        with self._lock:
            self.closed = self.closed or reason
            self.is_any = True

    def set_outage(self, outage: Outage | None) -> None:
        with self._lock:
            self.outage = outage
            self.is_any = bool(self.failures or self.closed or outage)

    def take_failures(self) -> list[SyftError]:
        with self._lock:
            failures, self.failures = self.failures, []
            self.is_any = bool(self.closed or self.outage)
        return failures

    def raise_any(self) -> None:
        self.raise_failures()
        if self.closed:
            raise afresh(self.closed)
        self.check_outage()

    def raise_failures(self, *also: BaseException) -> None:
        if failures := self.take_failures():
            first = afresh(failures[0])
            for text in dict.fromkeys(map(str, (*failures, *also))):
                if not text.startswith(str(first)):
                    first.add_note(f"After that: {text}")
            raise first

    def check_outage(self) -> None:
        if (outage := self.outage) and not self.closed:
            outage.check()
