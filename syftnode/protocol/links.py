"""A link is all that a client needs: `ws://HOST:PORT/?token=...`, with `wss` and a `pin` off loopback."""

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


class Link(NamedTuple):
    secure: bool
    host: str
    port: int
    token: str | None = None
    pin: str | None = None
    path: str = "/"

    @classmethod
    def parse(cls, text: str) -> "Link":
        try:
            url = urlsplit(text.strip())
            secure = {"ws": False, "wss": True}[url.scheme]
            query = {name: values[0] for name, values in parse_qs(url.query).items()}
            port = url.port or (443 if secure else 80)
        except (KeyError, ValueError):
            url = None
        if url is None or not url.hostname:
            raise NodeConnectionError("a link looks like ws://HOST:PORT/?token=...; ask the node's owner for one")
        return cls(secure, url.hostname, port, query.get("token"), query.get("pin"), url.path or "/")

    @property
    def address(self) -> str:
        """The part that is safe to show."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def url(self) -> str:
        query = urlencode({name: value for name, value in (("token", self.token), ("pin", self.pin)) if value})
        return f"{'wss' if self.secure else 'ws'}://{self.address}{self.path}{'?' if query else ''}{query}"

    def __repr__(self) -> str:
        return f"Link({self.address})"
