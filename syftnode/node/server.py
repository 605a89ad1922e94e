"""The node: a WebSocket server that admits users and joins each to a worker. It computes nothing itself."""

import asyncio
import contextlib
import json
import logging
import resource
import secrets
import socket
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable
from http import HTTPStatus
from typing import Any

from websockets.asyncio.server import ServerConnection, serve
from websockets.http11 import Request, Response
from websockets.typing import Subprotocol

from syftnode.node import identity, links, peering
from syftnode.node.activity import Activity
from syftnode.node.connection import Connection
from syftnode.node.console import office
from syftnode.node.gate import Admission, Gate, Refusal
from syftnode.node.jobs import Jobs
from syftnode.node.peering import Deliveries
from syftnode.node.processes import ForkServer
from syftnode.node.services import Facilities, Services
from syftnode.node.sessions import Sessions
from syftnode.node.settings import Settings
from syftnode.node.signing import Signer
from syftnode.node.state import State, datasets, users
from syftnode.node.trainers import Trainers
from syftnode.node.workers import Workers
from syftnode.protocol import limits
from syftnode.protocol.errors import StateError, SyftError
from syftnode.protocol.links import Link, is_loopback
from syftnode.worker import sandbox

logger = logging.getLogger("syftnode.node")

# The library logs request lines, and so tokens, at its debug level, and a traceback for every port scan above it.
_QUIET = logging.getLogger("syftnode.websockets")
_QUIET.setLevel(logging.CRITICAL)

# How soon the node notices what the owner's commands wrote.
_WATCH_SECONDS = 0.2


def check_settings(settings: Settings, holds_private_data: bool) -> None:
    if settings.no_auth and not is_loopback(settings.host):
        raise StateError("--no-auth would let the whole network in, so it is allowed on loopback only")
    if settings.no_auth and holds_private_data:
        raise StateError("--no-auth is not allowed on a node that holds private data; invite users instead")


def _check_sandbox(state: State) -> None:
    if any(state.path.resolve().is_relative_to(path) for path in sandbox.readable_paths()):
        raise StateError(f"workers can read {state.path}, since it is among installed code; choose another --state")
    if not sandbox.version():
        logger.warning("This system has no Landlock, so workers are not shut out of its files. See docs/security.md.")


class Node:
    def __init__(self, settings: Settings, state: State, fork_server: ForkServer) -> None:
        """The caller has claimed the state folder."""
        check_settings(settings, any(not dataset.public for dataset in datasets.hosted(state).values()))
        _check_sandbox(state)
        state.set("no_auth", "yes" if settings.no_auth else "no")
        state.set("job_limits", json.dumps({"memory": settings.memory, "seconds": settings.job_seconds}))
        self.id = users.check_name(settings.id or state.setting("id") or f"node-{secrets.token_hex(2)}", "node")
        state.set("id", self.id)
        signer = Signer(state)
        self._identity = signer.public.hex()
        self._settings = settings
        self._state = state
        self._fork_server = fork_server
        self._token = users.owner_token(state)
        self._gate = Gate(settings, lambda: users.Keyring(state))
        worker_settings = {"node": self.id, "device": settings.device, "memory": settings.memory}
        self._workers = Workers(fork_server, worker_settings, self._serve_worker)
        self._jobs = Jobs(state, fork_server, worker_settings, settings.job_seconds)
        self._deliveries = Deliveries(state.files, settings.memory, self._identity)
        self._trainers = Trainers(state, self._jobs, signer)
        self._links = links.Links(state, self._identity)
        self._facilities = Facilities(
            self.id, state, self._jobs, self._trainers, self._deliveries, signer, settings.disk, self._links
        )
        self._admitted: weakref.WeakKeyDictionary[ServerConnection, Admission] = weakref.WeakKeyDictionary()
        self._sessions = Sessions(self.id, self._identity, state, self._workers, settings.lease)
        self._activity = Activity(self._sessions, self._workers, settings.memory)
        self._office = office.Office(self.id, self._identity, state, self._gate, self._jobs, self._activity)
        self.console_address = ""  # known once it is listening
        # WebSockets at any other path are clients'.
        self._endpoints: dict[str, Callable[[Connection, Admission], Awaitable[None]]] = {
            office.PATH: self._office.serve,
            peering.PATH: lambda connection, _: self._deliveries.receive(connection),
            links.PATH: self._links.receive,
        }
        # Each answers the plain HTTP requests that are its own, and gives None for the rest.
        self._pages: list[Callable[[ServerConnection, Request], Awaitable[Response | None]]] = [self._office.page]

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[Link]:
        """Serves while the block lasts, and gives it the owner's link."""
        settings = self._settings
        _raise_file_limit()
        tls, certificate = identity.server_tls(settings, self._state)
        await self._fork_server.ready()
        try:
            family, *_, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
            listener = socket.create_server(address, family=family, backlog=1024)
        except (OSError, OverflowError) as error:
            raise StateError(
                f"cannot listen on {settings.host}:{settings.port} ({error}); choose another --host or --port"
            ) from None
        server = await serve(
            self._handle,
            sock=listener,
            backlog=1024,
            ssl=tls,
            process_request=self._check_request,
            select_subprotocol=self._subprotocol,
            compression=None,
            max_size=limits.FRAME_BYTES,
            create_connection=Connection,
            write_limit=limits.CHUNK_BYTES,
            open_timeout=limits.HANDSHAKE_SECONDS,
            ping_interval=settings.heartbeat,
            ping_timeout=settings.heartbeat,
            close_timeout=2,
            server_header=None,
            logger=_QUIET,
        )
        watching = asyncio.create_task(self._watch())
        try:
            pin = identity.pin_of_file(certificate) if certificate else None
            bound = Link(bool(tls), listener.getsockname()[0], listener.getsockname()[1], pin=pin)
            link = bound._replace(
                host=self._public_name() if tls else settings.host, pin=None if settings.cert else pin
            )
            self._state.set("bound", bound.url())
            self.console_address = self._office.address(link, bound)
            self._state.set("link", link.url())
            yield link._replace(token=None if settings.no_auth else self._token)
        finally:
            watching.cancel()
            await self._jobs.stop()
            server.close(close_connections=False)
            await asyncio.gather(self._sessions.end_all(), self._office.close())
            with contextlib.suppress(TimeoutError):  # A socket that has yet to say anything is not worth waiting for.
                await asyncio.wait_for(server.wait_closed(), 1)

    def _public_name(self) -> str:
        if self._settings.names:
            return self._settings.names[0]
        return socket.gethostname() if self._settings.host in ("0.0.0.0", "::") else self._settings.host

    async def _check_request(self, connection: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "ok\n")
        try:
            self._gate.check_host(request)
            for page in self._pages:
                if response := await page(connection, request):
                    return response
            admission = await self._gate.admit(request, connection.remote_address[0])
            if admission.path not in self._endpoints:
                self._sessions.check_room(admission.user)
        except Refusal as refusal:
            self._activity.refusals[refusal.status] += 1
            return connection.respond(refusal.status, refusal.text + "\n")
        self._admitted[connection] = admission
        return None

    def _subprotocol(self, connection: ServerConnection, _: object) -> Subprotocol | None:
        codec = self._admitted[connection].codec
        return Subprotocol(codec.subprotocol) if codec else None

    async def _handle(self, connection: ServerConnection) -> None:
        assert isinstance(connection, Connection)
        admission = self._admitted.pop(connection)
        await self._endpoints.get(admission.path, self._sessions.serve)(connection, admission)

    def _serve_worker(self, user: users.User, sock: socket.socket) -> None:
        Services(sock, user, self._facilities).serve()

    async def _watch(self) -> None:
        """Act on what the owner's commands have written."""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            try:
                self._sessions.cut_hoarders()
                await self._sessions.cut_revoked()
                await self._jobs.start_approved()
                await self._trainers.stop_unwanted()
                self._deliveries.drop_stale()
                await self._links.cut_unwanted()
            except SyftError as error:
                logger.error("%s", error)
            except Exception:  # Revocations must go on being noticed.
                logger.exception("The node could not act on its state folder.")


def _raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted: Any = 4 * limits.CONNECTIONS if hard == resource.RLIM_INFINITY else min(hard, 4 * limits.CONNECTIONS)
    if soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
