"""`syftnode health`, for a container's health check."""

import argparse
from http import HTTPStatus

from syftnode.client.dial import request
from syftnode.node.state import State
from syftnode.protocol.errors import NodeConnectionError
from syftnode.protocol.links import Link

_FROM_INSIDE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def health(options: argparse.Namespace) -> None:
    bound = State(options.state).setting("bound")
    if bound is None:
        raise NodeConnectionError("nothing has been started on this state folder yet")
    link = Link.parse(bound)
    socket = request(link._replace(host=_FROM_INSIDE.get(link.host, link.host), path="/healthz"), (), timeout=5)
    socket.close()
    if socket.response is None or socket.response.status_code != HTTPStatus.OK:
        raise NodeConnectionError(f"what answers at {link.address} is not a healthy node or hub")
    print("ok")
