"""The page's files. They are built from js/console, and are kept here so that Python's users need no Node.js."""

from http import HTTPStatus
from importlib.resources import files

from websockets.datastructures import Headers
from websockets.http11 import Response

PATH = "/console/"

_FILES = {
    "": ("index.html", "text/html; charset=utf-8"),
    "console.js": ("console.js", "text/javascript; charset=utf-8"),
    "console.css": ("console.css", "text/css; charset=utf-8"),
    "icon.svg": ("icon.svg", "image/svg+xml"),
}

# Nothing inline and nothing from elsewhere. With no trusted types, no string can become markup even by mistake.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Connection": "close",
}


def respond(status: HTTPStatus, kind: str, body: bytes, **more: str) -> Response:
    headers = Headers({**_HEADERS, "Content-Type": kind, "Content-Length": str(len(body)), **more})
    return Response(status.value, status.phrase, headers, body)


class Files:
    def __init__(self) -> None:
        folder = files(__package__) / "static"
        self._files = {PATH + path: (kind, (folder / name).read_bytes()) for path, (name, kind) in _FILES.items()}

    def serve(self, path: str) -> Response | None:
        """None for a path that is not the console's."""
        if path in self._files:
            return respond(HTTPStatus.OK, *self._files[path])
        if path == PATH.rstrip("/"):  # The redirect is relative, for a proxy with a prefix.
            return respond(HTTPStatus.PERMANENT_REDIRECT, "text/plain", b"", Location=PATH.lstrip("/"))
        if path.startswith(PATH):
            return respond(HTTPStatus.NOT_FOUND, "text/plain", b"the console has no such file\n")
        return None
