"""`syftnode health`, for a container's health check."""

import argparse
from http import HTTPStatus

from syftnode.node import owner_urls
from syftnode.node.health import PATH
from syftnode.node.state import StateFolder
from syftnode.protocol.errors import NodeConnectionError
from syftnode.protocol.url import Link
from syftnode.transport import dial


def fetch(link: Link, timeout: float, ca: str | None = None) -> tuple[int, str]:
    """The status and the text of one of a node's plain pages."""
    socket = dial.request(link, (), timeout, ca)
    socket.close()
    assert socket.response is not None
    return socket.response.status_code, bytes(socket.response.body[:2000]).decode(errors="replace").strip()


def health(options: argparse.Namespace) -> None:
    link = owner_urls.from_inside(StateFolder(options.state))
    status, text = fetch(link.below(PATH), timeout=5)
    if status != HTTPStatus.OK:
        raise NodeConnectionError(f"the server at {link.address} is not a healthy node or hub: {text}")
    print("ok")
