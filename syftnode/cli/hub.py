"""`syftnode hub`."""

import argparse

import uvloop

from syftnode.cli.daemon import running_on_state, settings_from, stop_signal
from syftnode.cli.terminal import printable
from syftnode.node.hub.server import Hub
from syftnode.node.settings import Settings
from syftnode.node.state import State


async def _run(settings: Settings, state: State) -> None:
    stop = stop_signal()
    async with Hub(settings, state).listening() as link:
        print(f"The hub is ready. Let a node in with: syftnode invite NAME --state {printable(str(state.path))}")
        print(f"The owner's link, to be kept secret, is:\n{link.url()}", flush=True)
        await stop.wait()


def hub(options: argparse.Namespace) -> None:
    settings = settings_from(options)
    with running_on_state(options) as state:
        uvloop.run(_run(settings, state))
