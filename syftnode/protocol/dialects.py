"""The registration of dialects, which are protocols other than the node's own. PySyft 0.2's is the only one.

Code is named here as "module:name", and is imported only when a client or a peer first needs it.
"""

from pkgutil import resolve_name as load

__all__ = ["DEFAULT", "NODE_SIDE", "PEER_PATHS", "SERVICES", "SESSIONS", "load"]

# The dialect of a client that offers no subprotocol.
DEFAULT = "pysyft02"

# In the node process, so it imports no torch. It is made from `(node, state, workers)`. Its `relay(connection, user)`
# serves a client, and its `receive(call)` a peer that calls one of PEER_PATHS.
NODE_SIDE = "syftnode.compat.relay:PySyftClients"
PEER_PATHS = ("/pysyft-move",)

# What a worker may ask of its node. Each is called with `(state, signer, user, size, upload, *arguments)`.
SERVICES = {"move_to_peer": "syftnode.compat.peer_moves:send"}

# In a worker. Each is made from `(store, emit, device, running, restarted)`. Like a `Router`, it has `receive(frame)`,
# `close()` and `running`, and answers through `emit(frame)`.
SESSIONS = {
    DEFAULT: "syftnode.compat.worker.session:Session",
    "pysyft02.move": "syftnode.compat.worker.moves:MoveReceiver",
}
