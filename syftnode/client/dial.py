"""Opens a verified, greeted WebSocket to a node. No error from here quotes the link, which holds the token."""

import contextlib
import hmac
import logging
import os
import socket
import ssl
import time
from collections.abc import Sequence
from http import HTTPStatus

from websockets.client import ClientProtocol
from websockets.exceptions import WebSocketException
from websockets.proxy import get_proxy, parse_proxy
from websockets.sync.client import connect_http_proxy
from websockets.sync.utils import Deadline
from websockets.typing import Subprotocol
from websockets.uri import parse_uri

from syftnode.client.socket import Closed, Tls, WebSocket
from syftnode.protocol import errors, limits
from syftnode.protocol.errors import (
    AuthenticationError,
    CertificateError,
    LimitError,
    NodeConnectionError,
    ProtocolError,
    SyftError,
    VersionError,
)
from syftnode.protocol.links import Link, is_loopback, pin_of
from syftnode.protocol.messages import Failure, Hello, Welcome
from syftnode.serde import detail, simplify
from syftnode.serde.codecs import Codec

Authority = str | os.PathLike[str] | None

_REFUSALS: dict[int, type[SyftError]] = {
    HTTPStatus.UNAUTHORIZED: AuthenticationError,
    HTTPStatus.TOO_MANY_REQUESTS: AuthenticationError,
    HTTPStatus.BAD_REQUEST: VersionError,
    HTTPStatus.SERVICE_UNAVAILABLE: LimitError,
}

_WRONG_NAME = "is for another name; use the name that it was issued for in the link"
_BAD_CERTIFICATES = {  # by OpenSSL's verification code
    9: "is not valid yet; check both machines' clocks",
    10: "has expired; ask the node's owner to renew it",
    62: _WRONG_NAME,
    64: _WRONG_NAME,
}
_UNTRUSTED = "is not signed by an authority that you trust; use the whole link with its pin, or pass ca=FILE"

# The library logs request lines, and so the token, at its debug level.
_QUIET = logging.getLogger("syftnode.websockets")
_QUIET.setLevel(logging.CRITICAL)


def _context(link: Link, ca: Authority) -> ssl.SSLContext:
    if link.pin is None:
        try:
            return ssl.create_default_context(cafile=ca)
        except OSError as error:
            raise CertificateError(f"cannot read the certificate authority {ca}: {error}") from None
    # The pin takes the place of a chain of trust: `_secure` accepts that one key, whoever signed it.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    return context


def _secure(link: Link, ca: Authority, sock: socket.socket) -> Tls:
    """Verifies the node before a byte of the request is sent."""
    try:
        tls = Tls(_context(link, ca), link.host, sock)
    except ssl.SSLCertVerificationError as error:
        problem = _BAD_CERTIFICATES.get(error.verify_code, _UNTRUSTED)
        raise CertificateError(f"the certificate of {link.address} {problem}") from None
    if link.pin and not (tls.certificate and hmac.compare_digest(pin_of(tls.certificate).encode(), link.pin.encode())):
        raise CertificateError(
            f"{link.address} does not have the key that the link pins, so it is another node or an impostor; "
            "ask the node's owner for a new link"
        )
    return tls


def _connect(link: Link, timeout: float) -> socket.socket:
    uri = parse_uri(link.url())
    proxy = None if is_loopback(link.host) else get_proxy(uri)
    if proxy is None:
        return socket.create_connection((link.host, link.port), timeout)
    if parse_proxy(proxy).scheme != "http":
        raise NodeConnectionError("only an http:// proxy can be used; change https_proxy, or add the node to no_proxy")
    return connect_http_proxy(parse_proxy(proxy), uri, Deadline(timeout))


def request(link: Link, subprotocols: Sequence[str], timeout: float, ca: Authority = None) -> WebSocket:
    """Ask for a WebSocket, and wait for the HTTP response, whatever it is."""
    if not link.secure and (link.pin or ca or not is_loopback(link.host)):
        raise CertificateError(f"a ws:// link to {link.address} would be neither encrypted nor verified; use wss://")
    deadline = time.monotonic() + timeout
    with contextlib.ExitStack() as on_failure:
        try:
            sock = on_failure.enter_context(_connect(link, timeout))
            sock.settimeout(timeout)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            protocol = ClientProtocol(
                parse_uri(link._replace(pin=None, token=None).url()),
                subprotocols=[Subprotocol(each) for each in subprotocols] or None,
                max_size=limits.FRAME_BYTES,
                logger=_QUIET,
            )
            websocket = WebSocket(sock, _secure(link, ca, sock) if link.secure else None, protocol, link.token)
            while websocket.response is None:
                websocket.early = websocket.receive_until(deadline)
        except SyftError:
            raise
        except (OSError, ValueError, Closed, WebSocketException) as error:
            cause = str(error).replace(link.token, "...") if link.token else error
            raise NodeConnectionError(
                f"cannot reach a node at {link.address} ({cause}); check the link, and that the node is running"
            ) from None
        on_failure.pop_all()
    return websocket


def dial_for(link: Link, subprotocols: Sequence[str], timeout: float, ca: Authority = None) -> WebSocket:
    """An open WebSocket, or the node's refusal as an error."""
    websocket = request(link, subprotocols, timeout, ca)
    response = websocket.response
    assert response is not None
    if response.status_code != HTTPStatus.SWITCHING_PROTOCOLS:
        websocket.close()
        reason = bytes(response.body[:500]).decode(errors="replace").strip()
        kind = _REFUSALS.get(response.status_code, NodeConnectionError)
        raise kind(f"{link.address} refused the connection (HTTP {response.status_code}): {reason}")
    return websocket


def dial(link: Link, codec: Codec, timeout: float, ca: Authority = None) -> tuple[WebSocket, Welcome]:
    websocket = dial_for(link, [codec.subprotocol], timeout, ca)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(websocket.close)
        deadline = time.monotonic() + timeout
        try:
            websocket.send(codec.encode(simplify(Hello((limits.VERSION,)))), codec.text)
            while not (frames := websocket.receive_until(deadline)):
                pass
        except (Closed, TimeoutError) as error:
            raise NodeConnectionError(f"{link.address} did not answer the greeting ({error}); is it a node?") from None
        answer = detail(codec.decode(frames[0]))
        if isinstance(answer, Failure):
            raise errors.from_code(answer.code, answer.text)
        if not isinstance(answer, Welcome) or answer.version != limits.VERSION:
            raise ProtocolError(f"{link.address} answered the greeting with something else; is it a node?")
        on_failure.pop_all()
    return websocket, answer
