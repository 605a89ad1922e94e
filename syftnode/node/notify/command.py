"""Runs the owner's command, with no shell, for a limited time. An event reaches it on standard input alone."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import threading
import time

from syftnode.node.settings import VARIABLE_PREFIX
from syftnode.protocol import limits
from syftnode.protocol.errors import StateError

SECONDS = 30

_LOGGED_BYTES = 300  # from the end of its standard error
# Its standard error is read no faster than this, so that a flood costs the node little.
_READ_BYTES, _READ_SECONDS = 64 * limits.KIB, 0.005


class Command:
    def __init__(self, text: str, seconds: float = SECONDS) -> None:
        """No error quotes its arguments, which may hold a password."""
        try:
            words = shlex.split(text)
        except ValueError:
            raise StateError("--notify has a quote that is not closed, or ends in a backslash; correct it") from None
        program = words and shutil.which(words[0])
        if not program:
            raise StateError(
                f"--notify names no program that can be run ({words[0] if words else ''!r}); give the path of an "
                "executable file. No shell runs, so put pipes and variables in a script"
            )
        self._words = words
        self._program = os.path.abspath(program)
        self._seconds = seconds
        self.cut_short = threading.Event()
        """Any thread may set it, which ends the run that is under way, and any later one."""

    def run(self, event: bytes) -> str | None:
        """What went wrong, if anything did. Whatever the command has started in its process group ends with it."""
        try:
            process = subprocess.Popen(
                self._words,
                executable=self._program,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env={name: value for name, value in os.environ.items() if not name.startswith(VARIABLE_PREFIX)},
                start_new_session=True,
            )
        except OSError as error:
            return f"could not be started ({error.strerror})"
        with process:
            try:
                said = self._attend(process, event).decode(errors="replace").strip()
                status = process.poll()
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
        if status is None:
            return "was stopped with the node" if self.cut_short.is_set() else f"was stopped after {self._seconds:g} s"
        return f"ended with status {status}{f' ({said})' if said else ''}" if status else None

    def _attend(self, process: subprocess.Popen[bytes], unsent: bytes) -> bytes:
        """Until it has ended and nothing holds its standard error, or its time is up. Returns the end of that."""
        assert process.stdin is not None
        assert process.stderr is not None
        for pipe in (process.stdin, process.stderr):
            os.set_blocking(pipe.fileno(), False)
        said, deadline = b"", time.monotonic() + self._seconds
        while time.monotonic() < deadline and not self.cut_short.wait(_READ_SECONDS):
            try:
                unsent = unsent and unsent[process.stdin.write(unsent) or 0 :]
            except BrokenPipeError:  # It need not read the event.
                unsent = b""
            if not unsent:
                process.stdin.close()
            more = process.stderr.read(_READ_BYTES)
            if more == b"" and process.poll() is not None:
                break
            said = (said + (more or b""))[-_LOGGED_BYTES:]
        return said
