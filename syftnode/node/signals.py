"""The signals that stop a node or a hub in good order."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def on_stop(stop: Callable[[int], object], *also: signal.Signals) -> Iterator[None]:
    """Calls `stop` for the first SIGTERM, SIGHUP or one of `also`.

    Later ones are ignored: a closing terminal sends several, which must not cut the clean-up short.
    """
    numbers = [signal.SIGTERM, *also]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    stopping = False

    def handle(number: int, _: object) -> None:
        nonlocal stopping
        if not stopping:
            stopping = True
            stop(number)

    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
