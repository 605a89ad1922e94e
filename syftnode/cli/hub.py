"""`syftnode hub`."""

import argparse
import asyncio

from syftnode.cli.daemon import Daemon, describe_access, settings_from
from syftnode.hub.server import Hub
from syftnode.node.settings import Settings
from syftnode.node.state import StateFolder


async def _run(settings: Settings, state: StateFolder, stop: asyncio.Event) -> None:
    async with Hub(settings, state).listening():
        print("The hub is ready. Let a node in with `syftnode invite NAME`.")
        print(describe_access(state, console=False), flush=True)
        await stop.wait()


def hub(options: argparse.Namespace) -> None:
    settings, daemon = settings_from(options), Daemon()
    with daemon.open_state(options) as state:
        daemon.run(_run(settings, state, daemon.stop))
