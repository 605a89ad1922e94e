"""`syftnode serve`."""

import argparse
import asyncio
import contextlib
import logging

from syftnode.cli.daemon import Daemon, describe_access, settings_from
from syftnode.cli.data import describe_hosted, read_source
from syftnode.datasets.options import ReadOptions
from syftnode.hub.folder import refuse_hub_folder
from syftnode.node.server import Node, check_settings
from syftnode.node.settings import Settings
from syftnode.node.state import StateFolder, datasets, hosting
from syftnode.node.state.origins import Origin
from syftnode.process.allocator import keep_freed_memory
from syftnode.process.children import ForkServer
from syftnode.protocol.errors import StateError

logger = logging.getLogger("syftnode.node")


def _host_datasets(state: StateFolder, options: argparse.Namespace) -> None:
    """Host the datasets on this command line, and remove those that only the previous one named."""
    given = [(name, file, True) for name, file in options.public] + [(name, file, False) for name, file in options.data]
    names = [name for name, _, _ in given]
    if len(set(names)) != len(names):
        raise StateError("two datasets have the same name; give each its own")
    for name, dataset in datasets.hosted(state).items():
        if dataset.transient and name not in names:
            datasets.remove(state, name)
    reading = ReadOptions(target=(options.target,) if options.target else ())
    for name, file, public in given:
        contents = read_source(file, reading, state.path)
        overlaps = hosting.add(
            state, name, contents, public=public, transient=True, origin=Origin.of(contents, reading)
        )
        logger.info("%s", describe_hosted(state, name, contents, overlaps))
    state.sweep()


async def _run(settings: Settings, state: StateFolder, fork_server: ForkServer, stop: asyncio.Event) -> None:
    node = Node(settings, state, fork_server)
    async with node.listening():
        print(f"Node {node.id} is ready.")
        if settings.hub:
            print(f"Its invitations lead through the hub at {settings.hub.address}.")
        print(describe_access(state, console=True), flush=True)
        await stop.wait()


def serve(options: argparse.Namespace) -> None:
    settings, daemon = settings_from(options), Daemon()
    check_settings(settings, holds_private_data=bool(options.data))
    with daemon.open_state(options) as state, contextlib.ExitStack() as stack:
        refuse_hub_folder(state)
        fork_server = ForkServer(settings.device)  # It loads torch while the files are read.
        stack.callback(fork_server.stop)
        _host_datasets(state, options)
        keep_freed_memory()
        daemon.run(_run(settings, state, fork_server, daemon.stop))
