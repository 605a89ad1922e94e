"""What `serve` and `hub` share: settings, a claimed state folder, and running until a signal comes."""

import argparse
import asyncio
import contextlib
import dataclasses
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from syftnode.cli import links, logs
from syftnode.node.settings import Settings
from syftnode.node.state import State
from syftnode.protocol.errors import StateError


def settings_from(options: argparse.Namespace) -> Settings:
    given = {field.name: getattr(options, field.name, None) for field in dataclasses.fields(Settings)}
    if isinstance(given["hub"], Path):
        given["hub"] = links.from_file(given["hub"])
    return Settings(**{name: tuple(v) if isinstance(v, list) else v for name, v in given.items() if v is not None})  # type: ignore[arg-type]


@contextlib.contextmanager
def running_on_state(options: argparse.Namespace) -> Iterator[State]:
    logs.configure(options.log_format, options.log_level)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # Until the event loop is up; it runs the clean-up below.
    with contextlib.ExitStack() as stack:
        folder = options.state or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="syftnode-")))
        state = stack.enter_context(contextlib.closing(State(folder, create=True)))
        if not state.claim():
            raise StateError(f"another node is running on {folder}, or a hub; stop it, or give another --state")
        yield state


def stop_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop
