"""Disk space that a state folder sets aside, so that its owner can still take access away when the disk is full."""

import contextlib
import errno
import os
import shutil
import tempfile
from pathlib import Path

from syftnode.protocol.limits import KIB, MIB

_FILE = "reserve"
_STEP_BYTES = 64 * KIB  # the journal and the new pages of a usual change
_BYTES = 64 * _STEP_BYTES
_LARGEST_SHARE = 8  # It takes at most an eighth of a tiny disk.

# With less than this free, the next request or charge may not fit, and the disk counts as full.
_ROOM_BYTES = MIB // 4


def _missing(folder: Path) -> int:
    wanted = min(_BYTES, shutil.disk_usage(folder).total // _LARGEST_SHARE)
    try:
        return max(wanted - (folder / _FILE).stat().st_size, 0)
    except FileNotFoundError:
        return wanted


def _try_writing(folder: Path, size: int) -> None:
    """Free space is not proof enough: a quota, the inodes or a read-only mount can stop a write too."""
    if shutil.disk_usage(folder).free < size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with tempfile.TemporaryFile(dir=folder) as file:
        file.write(bytes(size))


def fill(folder: Path) -> None:
    """Set the space aside, if the disk can spare it."""
    with contextlib.suppress(OSError):
        if missing := _missing(folder):
            _try_writing(folder, missing + _ROOM_BYTES)
            with open(os.open(folder / _FILE, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.seek(0, os.SEEK_END)
                file.write(os.urandom(_missing(folder)))  # A disk that compresses would keep no room for zeros.


def release(folder: Path) -> bool:
    """Free one step of it: whatever filled the disk would take any more. False if none is left."""
    try:
        size = (folder / _FILE).stat().st_size
        if size > _STEP_BYTES:
            os.truncate(folder / _FILE, size - _STEP_BYTES)
        else:
            (folder / _FILE).unlink()  # This frees an inode too.
    except OSError:
        return False
    return True


def disk_problem(folder: Path) -> str | None:
    """Why the folder has no room for its reserve and for usual changes, if that is so."""
    try:
        _try_writing(folder, _missing(folder) + _ROOM_BYTES)
    except OSError as error:
        return error.strerror or type(error).__name__
    return None
