"""Show text on a terminal, or in a log."""

import re
import shlex
from pathlib import Path

_SECRET = re.compile(r"(?i)(token(?:=|%3D)|bearer )(?!\.\.\.)[^\s&'\"]+|\b[0-9a-f]{64}\b")


def printable(text: str) -> str:
    """`text` on one line, with control characters, and those that reorder text, written as visible escapes."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def redacted(text: str) -> str:
    """`text` without tokens. Our messages hold none, but one from a library, a peer or a mistyped command may."""
    return _SECRET.sub(r"\1...", text)


def state_option(folder: Path) -> str:
    """The `--state` option for this folder, quoted for a shell and with an absolute path."""
    return f"--state {shlex.quote(str(folder.absolute()))}".encode(errors="backslashreplace").decode()
