"""A state folder that lasts only while its node or hub runs. A marker file in it tells the owner's commands so."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from syftnode.node.state.folder import StateFolder, is_locked, is_state_folder

_PREFIX, _MARKER = "syftnode-", "temporary"


def is_temporary(folder: Path) -> bool:
    return is_state_folder(folder) and os.path.exists(folder / _MARKER)


def keep(state: StateFolder) -> None:
    """For a folder that a killed node left, and that its owner has now named as --state."""
    if is_temporary(state.path):
        (state.path / _MARKER).unlink()


def _remove_abandoned() -> None:
    """A node that was killed could not remove its own, which may hold private data."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if folder.lstat().st_uid == os.getuid() and is_temporary(folder) and not is_locked(folder):
                shutil.rmtree(folder)


@contextlib.contextmanager
def claimed_state() -> Iterator[StateFolder]:
    _remove_abandoned()
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX) as folder,
        contextlib.closing(StateFolder(Path(folder), create=True)) as state,
    ):
        state.claim()
        (state.path / _MARKER).touch(0o600)  # only now, or another node would take the folder for abandoned
        yield state
