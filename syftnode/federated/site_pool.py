"""Sets sites to work side by side, and stops waiting for those that are late."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from syftnode.federated.site_client import SiteClient
from syftnode.protocol.errors import SyftError, TrainingError

# Answers as large as the model that may be on their way at once. It is why memory does not grow with the sites.
BULKY_AT_ONCE = 2

# How long a cancelled site is given to come back before the next thing is asked of it. A node needs about a second.
_CANCEL_SECONDS = 2


class Late(TrainingError):
    pass


class SitePool:
    def __init__(self, at_once: int | None) -> None:
        """With `at_once` of 1, sites work in turn on the caller's thread, as simulated ones do."""
        self._at_once = at_once
        self._threads: dict[str, threading.Thread] = {}

    def start(self, link: SiteClient, task: Callable[[SiteClient], Any], done: "queue.SimpleQueue[Any]") -> None:
        """Puts the link and the task's result, or its error, in `done`."""

        def work() -> None:
            try:
                done.put((link, task(link)))
            except Exception as error:
                done.put((link, error))

        if self._at_once == 1:
            work()
        elif self.is_busy(link):
            done.put((link, Late("it is still busy with an earlier step")))
        else:
            # A daemon, since it may be stuck on a node that has stopped answering.
            self._threads[link.name] = threading.Thread(target=work, name=f"syftnode-site-{link.name}", daemon=True)
            self._threads[link.name].start()

    def is_busy(self, link: SiteClient) -> bool:
        thread = self._threads.get(link.name)
        if thread:
            thread.join(0.01)  # One that has just put its answer has yet to end.
        return thread is not None and thread.is_alive()

    def forget(self, link: SiteClient) -> None:
        """For a site whose answer has been taken."""
        self._threads.pop(link.name, None)

    def cancel(self, links: Iterable[SiteClient]) -> None:
        busy = [link for link in links if self.is_busy(link)]
        for link in busy:
            threading.Thread(target=link.cancel, daemon=True).start()  # Even this may block on a stalled link.
        deadline = time.monotonic() + _CANCEL_SECONDS
        for link in busy:
            self._threads[link.name].join(max(0, deadline - time.monotonic()))

    def ask(
        self, links: Sequence[SiteClient], task: Callable[[SiteClient], Any], seconds: float | None, bulky: bool = False
    ) -> Iterator[tuple[SiteClient, Any]]:
        """Each site's result or SyftError, as it comes. A site has `seconds` from when it is asked."""
        done: queue.SimpleQueue[Any] = queue.SimpleQueue()
        waiting, asked = list(reversed(links)), dict[SiteClient, float]()
        width = self._at_once or (BULKY_AT_ONCE if bulky else len(links))
        try:
            while waiting or asked:
                now = time.monotonic()
                if waiting and len(asked) < width:
                    asked[waiting[-1]] = now
                    self.start(waiting.pop(), task, done)
                    continue
                with contextlib.suppress(queue.Empty):
                    link, outcome = done.get(timeout=0.05)
                    if asked.pop(link, None) is not None:
                        if not isinstance(outcome, Late):
                            self.forget(link)
                        if isinstance(outcome, Exception) and not isinstance(outcome, SyftError):
                            raise outcome
                        yield link, outcome
                    del outcome
                    continue
                late = [link for link, since in asked.items() if seconds is not None and now - since > seconds]
                self.cancel(late)
                for link in late:
                    del asked[link]
                    yield link, Late(f"it did not answer within {seconds:g} seconds")
        finally:
            self.cancel(asked)
