"""What the owner is told of a state folder, whatever the command: that it is new, or that it will not last."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from syftnode.node.state import StateFolder, audit
from syftnode.node.state.folder import is_state_folder
from syftnode.node.state.temporary import is_temporary
from syftnode.node.state.users import OWNER
from syftnode.protocol.text import printable


def announce_new(folder: Path) -> None:
    print(
        printable(f"Made a new state folder, {folder.absolute()}. If you meant another, delete this one."), flush=True
    )


def _owners_last_change(folder: Path) -> int | None:
    with contextlib.closing(StateFolder(folder)) as state:
        return audit.last_by(state, OWNER.name)


@contextlib.contextmanager
def announcing(folder: Path) -> Iterator[None]:
    """Wraps an owner's command, and says afterwards if it made the folder or changed a temporary one."""
    existed = is_state_folder(folder)
    temporary = is_temporary(folder)
    before = _owners_last_change(folder) if temporary else None
    try:
        yield
    finally:
        if not existed and is_state_folder(folder):
            announce_new(folder)
    if temporary and _owners_last_change(folder) != before:
        text = f"{folder} is a temporary folder, so this change is lost when the node or hub stops."
        print(printable(f"{text} To keep changes, start it with --state DIR."), file=sys.stderr)
