"""The process that reads one upload. It takes an Order on standard input, writes an Outcome, and ends."""

import contextlib
import json
import os
import resource
import sys
import threading
from pathlib import Path

import msgspec

from syftnode.node.uploads.orders import Order, Outcome
from syftnode.protocol.errors import DatasetError, LimitError, SyftError


def _end_with_the_node() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _outcome(order: Order) -> Outcome:
    from syftnode.node.uploads import tasks  # It is slow to import, and the node may end meanwhile.

    try:
        return Outcome(tasks.perform(order))
    except SyftError as error:
        return Outcome(failure=(error.code, str(error)))
    except MemoryError:
        return Outcome(failure=(LimitError.code, "the node has too little memory to read this file; split it"))
    except Exception as error:  # Its text could quote a cell.
        text = f"the file could not be read ({type(error).__name__}); export it again, perhaps as CSV"
        return Outcome(failure=(DatasetError.code, text))


def main() -> None:
    os.umask(0o077)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # If the machine runs short of memory, this process goes before the node does.
        Path("/proc/self/oom_score_adj").write_text("800")
    order = msgspec.json.decode(sys.stdin.buffer.readline(), type=Order)
    threading.Thread(target=_end_with_the_node, daemon=True).start()
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # so that nothing that a library prints is taken for the answer
        text = json.dumps(msgspec.to_builtins(_outcome(order)), ensure_ascii=False)
        answers.write(text.encode(errors="replace"))


if __name__ == "__main__":
    main()
