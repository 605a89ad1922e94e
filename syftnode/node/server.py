"""The node: a WebSocket server that admits users and joins each to a worker. It computes nothing itself."""

import asyncio
import contextlib
import json
import logging
import resource
import secrets
import socket
import weakref
from collections import Counter
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any

from websockets.asyncio.server import ServerConnection, serve
from websockets.frames import CloseCode
from websockets.http11 import Request, Response
from websockets.typing import Subprotocol

from syftnode.node import identity
from syftnode.node.connection import Connection
from syftnode.node.gate import Admission, Gate, Refusal
from syftnode.node.jobs import Jobs
from syftnode.node.peering import Deliveries
from syftnode.node.processes import ForkServer
from syftnode.node.relay import Relay
from syftnode.node.services import Facilities, Services
from syftnode.node.settings import Settings
from syftnode.node.signing import Signer
from syftnode.node.state import State, datasets, users
from syftnode.node.trainers import Trainers
from syftnode.node.workers import Workers
from syftnode.protocol import limits
from syftnode.protocol.errors import StateError, SyftError
from syftnode.protocol.links import Link, is_loopback
from syftnode.protocol.messages import Welcome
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
        self._facilities = Facilities(
            self.id, state, self._jobs, self._trainers, self._deliveries, signer, settings.disk
        )
        self._admitted: weakref.WeakKeyDictionary[ServerConnection, Admission] = weakref.WeakKeyDictionary()
        self._relays: dict[Relay, Admission] = {}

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
            self._state.set("link", link.url())
            yield link._replace(token=None if settings.no_auth else self._token)
        finally:
            watching.cancel()
            await self._jobs.stop()
            server.close(close_connections=False)
            await asyncio.gather(*(relay.end(CloseCode.GOING_AWAY, "the node is stopping") for relay in self._relays))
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
            admission = await self._gate.admit(request, connection.remote_address[0])
            self._check_room(admission.user)
        except Refusal as refusal:
            return connection.respond(refusal.status, refusal.text + "\n")
        self._admitted[connection] = admission
        return None

    def _subprotocol(self, connection: ServerConnection, _: object) -> Subprotocol | None:
        codec = self._admitted[connection].codec
        return Subprotocol(codec.subprotocol) if codec else None

    def _check_room(self, user: users.User) -> None:
        connected = [relay for relay in self._relays if not relay.on_lease]
        if sum(relay.user == user for relay in connected) >= limits.CONNECTIONS_PER_USER:
            text = f"you have {limits.CONNECTIONS_PER_USER} connections to this node, which is the limit; close some"
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, text)
        if len(connected) >= limits.CONNECTIONS:
            text = f"this node has {limits.CONNECTIONS} connections, which is its limit; try again later"
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, text)

    async def _handle(self, connection: ServerConnection) -> None:
        assert isinstance(connection, Connection)
        admission = self._admitted.pop(connection)
        if admission.codec is None:
            await self._deliveries.receive(connection)
            return
        try:
            self._check_room(admission.user)  # Others may have got in during the handshake.
        except Refusal as refusal:
            await connection.close(CloseCode.TRY_AGAIN_LATER, refusal.text)
            return
        welcome = Welcome(limits.VERSION, self.id, admission.user.name, limits.WINDOW_BYTES, self._identity)
        relay = Relay(connection, admission.codec, admission.user, welcome, self._workers)
        self._relays[relay] = admission
        try:
            theirs = [other for other in self._relays if other.user == relay.user]
            if len(theirs) > limits.CONNECTIONS_PER_USER:
                oldest = next(other for other in theirs if other.on_lease)
                del self._relays[oldest]
                await oldest.end(CloseCode.GOING_AWAY, "")
            await relay.run(self._settings.lease)
        except Exception:
            logger.exception("A connection of %s failed.", relay.user.name)
        finally:
            self._relays.pop(relay, None)

    def _serve_worker(self, user: users.User, sock: socket.socket) -> None:
        Services(sock, user, self._facilities).serve()

    async def _watch(self) -> None:
        """Act on what the owner's commands have written."""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            try:
                self._cut_hoarders()
                await self._cut_revoked()
                await self._jobs.start_approved()
                await self._trainers.stop_unwanted()
                self._deliveries.drop_stale()
            except SyftError as error:
                logger.error("%s", error)
            except Exception:  # Revocations must go on being noticed.
                logger.exception("The node could not act on its state folder.")

    def _cut_hoarders(self) -> None:
        """Each connection's buffers are bounded, and this bounds their sum for each user."""
        held: Counter[users.User] = Counter()
        for size, relay in sorted(((relay.buffered, relay) for relay in self._relays), key=lambda pair: pair[0]):
            held[relay.user] += size
            if held[relay.user] > limits.BUFFERED_BYTES:
                logger.warning("A connection of %s was cut: theirs held too much unfinished traffic.", relay.user.name)
                relay.abort()

    async def _cut_revoked(self) -> None:
        relays = [(relay, admission) for relay, admission in self._relays.items() if relay.user.number > 0]
        if relays:
            keyring = await asyncio.to_thread(users.Keyring, self._state)
            revoked = [relay for relay, admission in relays if keyring.user(admission.token) != relay.user]
            await asyncio.gather(*(relay.end(CloseCode.POLICY_VIOLATION, "your link was revoked") for relay in revoked))


def _raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted: Any = 4 * limits.CONNECTIONS if hard == resource.RLIM_INFINITY else min(hard, 4 * limits.CONNECTIONS)
    if soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
