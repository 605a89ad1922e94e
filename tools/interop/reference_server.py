"""Start PySyft 0.2.9's own WebsocketServerWorker on 127.0.0.1 (Python 3.7).

    python reference_server.py --port 8777 --id bob

It runs whatever a client asks, without authentication, and it mixes up replies
when two clients are connected at once. Use it only as a test reference.
"""

import argparse
import types

import syft as sy
import torch
from syft.workers.websocket_server import WebsocketServerWorker

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--id", default="bob")
    parser.add_argument(
        "--plain-tracebacks",
        action="store_true",
        help="put a fixed line in error replies, not file paths and source lines (for recording)",
    )
    options = parser.parse_args()
    if options.plain_tracebacks:
        line = '  File "node", line 1, in handle\n'
        sy.exceptions.traceback = types.SimpleNamespace(format_tb=lambda _: [line])
    torch.set_num_threads(1)
    hook = sy.TorchHook(torch)
    WebsocketServerWorker(hook, host="127.0.0.1", port=options.port, id=options.id).start()
