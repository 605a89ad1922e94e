"""Show text on a terminal, or in a log."""

import re
import shlex
from pathlib import Path

_SECRET = re.compile(r"(?i)(token(?:=|%3D)|bearer )(?!\.\.\.)[^\s&'\"]+|\b[0-9a-f]{64}\b")


def printable(text: str) -> str:
    """`text` on one line, with whatever could steer a terminal or reorder its text written as a visible escape."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def redacted(text: str) -> str:
    """No message is written with a token in it. This is for one that a library, a peer or a mistyped command brings."""
    return _SECRET.sub(r"\1...", text)


def state_option(folder: Path) -> str:
    """As it would be typed into a shell, in any working directory."""
    return f"--state {shlex.quote(str(folder.absolute()))}".encode(errors="backslashreplace").decode()
