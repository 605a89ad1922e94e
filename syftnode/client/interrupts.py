"""Handling Ctrl-C: it is delayed where it would lose a message, and during a wait it cancels the node's work."""

import _signal  # type: ignore[import-not-found]  # `signal.signal` spends ten times as long converting enums
import signal
import threading
from collections.abc import Callable
from typing import Any

_SIGINT = int(signal.SIGINT)


class Uninterrupted:
    """A context in which Ctrl-C is put off until the end."""

    __slots__ = ("_caught", "_handler")

    def __enter__(self) -> None:
        self._caught: tuple[Any, ...] | None = None
        self._handler = None
        if threading.current_thread() is threading.main_thread() and callable(_signal.getsignal(_SIGINT)):
            self._handler = _signal.signal(_SIGINT, self._catch)

    def _catch(self, *signal_and_frame: Any) -> None:
        self._caught = signal_and_frame

    def __exit__(self, *_: object) -> None:
        if self._handler is not None:
            _signal.signal(_SIGINT, self._handler)
            if self._caught:
                self._handler(*self._caught)


class OnInterrupt:
    """A reusable context that calls `react` when a KeyboardInterrupt leaves it."""

    def __init__(self, react: Callable[[KeyboardInterrupt], None]) -> None:
        self._react = react

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._react(error)
