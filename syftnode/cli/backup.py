"""`syftnode backup` and `restore`."""

import argparse

from syftnode.cli.terminal import printable
from syftnode.node import backup
from syftnode.node.state import State


def take(options: argparse.Namespace) -> None:
    backup.take(State(options.state), options.folder)
    print(printable(f"{options.folder} now holds the data and the keys, unencrypted. Guard it as you do the node."))


def restore(options: argparse.Namespace) -> None:
    restored = backup.restore(options.folder, options.state)
    lines = [f"{options.state} is as it was at {restored.taken}, and knows nothing of what happened since."]
    lines += [
        f"{name} has no budget now. It had {total:g}, with {left:g} left; "
        f"run `syftnode data set {name} --epsilon E`, where E is {total:g} less what was spent since."
        for name, (total, left) in restored.budgets.items()
    ]
    if restored.denied:
        lines.append(f"These were approved and unfinished, and are now denied: {', '.join(restored.denied)}.")
    lines.append(f"These links work as they did then, even if revoked since: {', '.join(restored.invited)}.")
    print("\n".join(map(printable, lines)))
