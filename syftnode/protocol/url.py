"""A link is all that a client needs: `ws://HOST:PORT/?token=...`, with `wss` and a `pin` off loopback.

A link through a hub is the hub's own, `wss://HUB:PORT/to/ID?pin=...`, followed by `#token=...&pin=...` for the node.
No WebSocket library sends a fragment, so even one that knows nothing of hubs cannot hand the token to one.
"""

import base64
import hashlib
import ipaddress
from typing import NamedTuple
from urllib.parse import parse_qs, urlencode, urlsplit

from syftnode.protocol.errors import NodeConnectionError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def pin_of(certificate: bytes) -> str:
    """The fingerprint of the public key in a DER certificate."""
    from cryptography import x509  # only those who use TLS pay for the import
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    key = x509.load_der_x509_certificate(certificate).public_key()
    digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest()
    return base64.urlsafe_b64encode(digest).decode().rstrip("=")


class Via(NamedTuple):
    """How to connect to the hub at a link's host and port."""

    secure: bool
    pin: str | None
    path: str


class Link(NamedTuple):
    """With `via`, the host and port are a hub's, and the other fields are for the node behind it."""

    secure: bool
    host: str
    port: int
    token: str | None = None
    pin: str | None = None
    path: str = "/"
    via: Via | None = None

    @classmethod
    def parse(cls, text: str) -> "Link":
        try:
            url = urlsplit(text.strip())
            secure = {"ws": False, "wss": True}[url.scheme]
            query, inner = _fields(url.query), _fields(url.fragment)
            port = url.port or (443 if secure else 80)
        except (KeyError, ValueError):
            url = None
        if url is None or not url.hostname:
            raise NodeConnectionError("a link looks like ws://HOST:PORT/?token=...; ask the node's owner for one")
        if not inner:
            return cls(secure, url.hostname, port, query.get("token"), query.get("pin"), url.path or "/")
        via = Via(secure, query.get("pin"), url.path)
        return cls(True, url.hostname, port, inner.get("token"), inner.get("pin"), via=via)

    @property
    def address(self) -> str:
        """The part that is safe to show."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def hub(self) -> "Link | None":
        """The part that is for the hub, if there is one."""
        return self.via and Link(self.via.secure, self.host, self.port, None, self.via.pin, self.via.path)

    def below(self, path: str) -> "Link":
        return self._replace(path=self.path.rstrip("/") + path)

    def url(self) -> str:
        query = urlencode({name: value for name, value in (("token", self.token), ("pin", self.pin)) if value})
        if self.hub:
            return f"{self.hub.url()}#{query}"
        return f"{'wss' if self.secure else 'ws'}://{self.address}{self.path}{'?' if query else ''}{query}"

    def __repr__(self) -> str:
        return f"Link({self.address})"


def _fields(query: str) -> dict[str, str]:
    return {name: values[0] for name, values in parse_qs(query).items()}
