"""Show text on a terminal, or in a log."""

import re
import shlex
from pathlib import Path

_SECRET = re.compile(r"(?i)(token(?:=|%3D)|bearer )(?!\.\.\.)[^\s&'\"]+|\b[0-9a-f]{64}\b")
_PASSWORD = re.compile(r"(?i)(://[^\s:/@]*:)\S+(?=@)|((?:password|pwd)=)[^\s&;'\"]+")


def redacted(text: str) -> str:
    """`text` without tokens or passwords. Ours hold none, but a library's or a mistyped command's message may."""
    return _PASSWORD.sub(r"\1\2...", _SECRET.sub(r"\1...", text))


def state_option(folder: Path) -> str:
    """The `--state` option for this folder, quoted for a shell and with an absolute path."""
    return f"--state {shlex.quote(str(folder.absolute()))}".encode(errors="backslashreplace").decode()
