"""The node's TLS identity: a key of its own that links pin, or the owner's real certificate."""

import datetime
import ssl
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import NameOID

from syftnode.node.settings import Settings
from syftnode.node.state import StateFolder
from syftnode.protocol.errors import StateError
from syftnode.protocol.url import is_loopback, pin_of

# The pin names the key, and no client looks at the dates.
_FOR_EVER = datetime.datetime(2020, 1, 1), datetime.datetime(9999, 12, 31)


def _self_signed() -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "syftnode")])
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *_FOR_EVER)
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    return certificate + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def pin_of_file(path: Path) -> str:
    return pin_of(x509.load_pem_x509_certificate(path.read_bytes()).public_bytes(Encoding.DER))


def own_certificate(state: StateFolder) -> Path:
    certificate = state.path / "identity.pem"
    if not certificate.exists():
        with state.writing(certificate) as draft:
            draft.write_bytes(_self_signed())
    return certificate


def context_for(certificate: Path, key: Path | None = None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password=b"")
    except OSError as error:
        raise StateError(
            f"cannot use {certificate} for TLS ({error}); --cert and --key take matching PEM files with no passphrase"
        ) from None
    return context


def server_tls(settings: Settings, state: StateFolder) -> tuple[ssl.SSLContext | None, Path | None]:
    """The context to serve with, and the certificate in it. There is none on loopback, unless the owner asks."""
    if settings.key and not settings.cert:
        raise StateError("--key needs --cert")
    if not (settings.cert or settings.tls or not is_loopback(settings.host)):
        return None, None
    certificate = settings.cert or own_certificate(state)
    return context_for(certificate, settings.key), certificate
