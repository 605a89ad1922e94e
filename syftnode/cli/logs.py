"""The log of a node or a hub, on standard error: one line for each event, as JSON or as text.

An exception is logged as its type and where it was raised. Its text could quote a value, and is left out.
"""

import datetime
import json
import logging
import sys
import traceback
from typing import Any

from syftnode.cli.terminal import redacted
from syftnode.protocol.text import printable

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    time = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
    # Another library's message may hold anything. The event loop's has a summary first, and then reprs.
    ours = record.name.startswith("syftnode")
    message = record.getMessage() if ours else str(record.msg).partition("\n")[0].partition("(")[0]
    fields: dict[str, Any] = {
        "time": time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "level": record.levelname.lower(),
        "source": record.name,
        "message": redacted(message),
    }
    if ours:
        fields |= {name: redacted(str(v)) for name, v in vars(record).items() if name not in _STANDARD}
    if record.exc_info and record.exc_info[0]:
        frames = traceback.extract_tb(record.exc_info[2])
        fields["exception"] = record.exc_info[0].__name__
        fields["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
    return fields


class Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields = _fields(record)
        if self._as_json:
            return json.dumps(fields)
        del fields["source"]
        head = [fields.pop(name) for name in ("time", "level", "message")]
        return printable(" ".join([*head, *(f"{name}={value}" for name, value in fields.items())]))


def configure(form: str | None, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(form == "json" or (form is None and not sys.stderr.isatty())))
    logging.basicConfig(handlers=[handler], level=level.upper())
