"""`syftnode serve`."""

import argparse
import asyncio
import contextlib
import dataclasses
import logging
import signal
import sys
import tempfile
from pathlib import Path

import uvloop

from syftnode.cli.data import describe_table
from syftnode.cli.terminal import printable
from syftnode.node.processes import ForkServer
from syftnode.node.readers import read_table
from syftnode.node.server import Node, check_settings
from syftnode.node.settings import Settings
from syftnode.node.state import State, datasets
from syftnode.protocol.errors import StateError
from syftnode.worker.allocator import keep_freed_memory


def _settings(options: argparse.Namespace) -> Settings:
    given = {field.name: getattr(options, field.name) for field in dataclasses.fields(Settings)}
    return Settings(**{name: tuple(v) if isinstance(v, list) else v for name, v in given.items() if v is not None})  # type: ignore[arg-type]


def _host_datasets(state: State, options: argparse.Namespace) -> None:
    """Host what this command line names, and no longer what the last one did."""
    given = [(name, file, True) for name, file in options.public] + [(name, file, False) for name, file in options.data]
    names = [name for name, _, _ in given]
    if len(set(names)) != len(names):
        raise StateError("two datasets have the same name; give each its own")
    for name, dataset in datasets.hosted(state).items():
        if dataset.transient and name not in names:
            datasets.remove(state, name)
    for name, file, public in given:
        table = read_table(file, options.target)
        datasets.add(state, name, table, public=public, transient=True)
        print(describe_table(name, table, public), file=sys.stderr)
    state.sweep()


async def _run(settings: Settings, state: State, fork_server: ForkServer) -> None:
    node = Node(settings, state, fork_server)
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with node.listening() as link:
        print(f"Node {node.id} is ready. Give its owner's commands --state {printable(str(state.path))}")
        print(f"The owner's link, to be kept secret, is:\n{link.url()}", flush=True)
        await stop.wait()


def serve(options: argparse.Namespace) -> None:
    settings = _settings(options)
    check_settings(settings, holds_private_data=bool(options.data))
    logging.basicConfig(format="%(asctime)s %(message)s", level=logging.INFO)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # Until the node is up; it runs the clean-up below.
    with contextlib.ExitStack() as stack:
        folder = options.state or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="syftnode-")))
        state = State(folder, create=True)
        stack.callback(state.close)
        if not state.claim():
            raise StateError(f"another node is running on {folder}; stop it, or give this one another --state")
        fork_server = ForkServer(settings.device)  # It loads torch while the files are read.
        stack.callback(fork_server.stop)
        _host_datasets(state, options)
        keep_freed_memory()
        uvloop.run(_run(settings, state, fork_server))
