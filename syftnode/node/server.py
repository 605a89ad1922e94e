"""The node: a WebSocket server that admits users and joins each to a worker. It computes nothing itself."""

import asyncio
import contextlib
import json
import logging
import secrets
import socket
import ssl
import weakref
from collections.abc import AsyncIterator
from functools import partial
from http import HTTPStatus

from websockets.asyncio.server import Server, ServerConnection, serve
from websockets.http11 import Request, Response
from websockets.typing import Subprotocol

from syftnode.compat.relay import MOVE_PATH
from syftnode.node import certificates, health, listener
from syftnode.node.approvals.runner import Jobs
from syftnode.node.approvals.steps import Trainers
from syftnode.node.auth import Admission, Authenticator, Refusal
from syftnode.node.console import routes
from syftnode.node.console.activity import Activity
from syftnode.node.peers import deliveries, peer_streams, rendezvous
from syftnode.node.peers.deliveries import Deliveries
from syftnode.node.sessions.calls import Calls, Endpoint
from syftnode.node.sessions.registry import Sessions
from syftnode.node.sessions.services import Facilities, Services
from syftnode.node.sessions.workers import Workers
from syftnode.node.settings import Settings
from syftnode.node.signing import Signer
from syftnode.node.state import StateFolder, datasets, reserve, restored, users
from syftnode.node.uplink import dialling_out
from syftnode.process import sandbox
from syftnode.process.children import ForkServer
from syftnode.protocol import limits
from syftnode.protocol.errors import StateError, SyftError
from syftnode.protocol.url import Link, is_loopback
from syftnode.transport.dial import QUIET
from syftnode.transport.server import Connection

logger = logging.getLogger("syftnode.node")

# How soon the node notices what the owner's commands wrote.
_WATCH_SECONDS = 0.2


def check_settings(settings: Settings, holds_private_data: bool) -> None:
    if settings.no_auth and not is_loopback(settings.host):
        raise StateError("--no-auth would let the whole network in, so it is allowed on loopback only")
    if settings.no_auth and holds_private_data:
        raise StateError("--no-auth is not allowed on a node that holds private data; invite users instead")


def _check_sandbox(state: StateFolder) -> None:
    if any(state.path.resolve().is_relative_to(path) for path in sandbox.readable_paths()):
        raise StateError(f"workers can read {state.path}, since it is among installed code; choose another --state")
    for gap in sandbox.gaps():
        logger.warning("%s", gap)


class Node:
    def __init__(self, settings: Settings, state: StateFolder, fork_server: ForkServer) -> None:
        """The caller has claimed the state folder."""
        check_settings(settings, any(not dataset.public for dataset in datasets.hosted(state).values()))
        _check_sandbox(state)
        for name in restored.waiting(state):
            logger.warning("%s is from a back-up, and is not served yet. See `syftnode data confirm`.", name)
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
        self._gate = Authenticator(settings, lambda: users.Keyring(state))
        worker_settings = {"node": self.id, "device": settings.device, "memory": settings.memory}
        self._workers = Workers(fork_server, worker_settings, self._serve_worker)
        self._jobs = Jobs(state, fork_server, worker_settings, settings.job_seconds)
        self._deliveries = Deliveries(state.files, settings.memory, self._identity)
        self._trainers = Trainers(state, self._jobs, signer)
        self._trainers.start()
        self._links = peer_streams.PeerStreams(state, self._identity)
        self._meetings = rendezvous.Rendezvous(state, signer, self._links, self._jobs.slots)
        self._facilities = Facilities(
            self.id, state, self._jobs, self._trainers, self._deliveries, signer, settings.disk, self._links
        )
        self._admitted: weakref.WeakKeyDictionary[ServerConnection, Admission] = weakref.WeakKeyDictionary()
        self._sessions = Sessions(self.id, self._identity, state, self._workers, settings.lease)
        self._calls = Calls(state)
        self._activity = Activity(self._sessions, self._workers, settings.memory)
        self._office = routes.Routes(self.id, self._identity, state, self._gate, self._jobs, self._activity)
        # WebSockets at any other path are clients'.
        self._endpoints: dict[str, Endpoint] = {
            routes.PATH: self._office.serve,
            deliveries.PATH: lambda connection, _: self._deliveries.receive(connection),
            MOVE_PATH: lambda connection, admitted: self._sessions.dialect.receive_move(
                connection, admitted.user, state, signer
            ),
            peer_streams.PATH: self._links.receive,
            rendezvous.PATH: self._meetings.receive,
        }

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[Link]:
        """Serves while the block lasts, and gives it the owner's link."""
        settings = self._settings
        listener.raise_file_limit(4 * limits.CONNECTIONS)
        tls, certificate = certificates.server_tls(settings, self._state)
        await self._fork_server.ready()
        sock = listener.bind(settings.host, settings.port)
        server = await self._serve(sock, tls)
        uplink = contextlib.AsyncExitStack()
        watching = asyncio.create_task(self._watch())
        try:
            link = listener.announce(settings, self._state, sock, certificate)
            await uplink.enter_async_context(dialling_out(settings, self._state, partial(self._serve, via_hub=True)))
            yield link._replace(token=None if settings.no_auth else self._token)
        finally:
            watching.cancel()
            await self._jobs.stop()
            server.close(close_connections=False)
            await asyncio.gather(self._sessions.end_all(), self._office.close())
            await uplink.aclose()
            with contextlib.suppress(TimeoutError):  # A socket that has yet to say anything is not worth waiting for.
                await asyncio.wait_for(server.wait_closed(), 1)

    async def _serve(self, sock: socket.socket, tls: ssl.SSLContext | None, via_hub: bool = False) -> Server:
        return await serve(
            self._handle,
            sock=sock,
            backlog=listener.BACKLOG,
            ssl=tls,
            process_request=partial(self._check_request, via_hub=via_hub),
            select_subprotocol=self._subprotocol,
            compression=None,
            max_size=limits.FRAME_BYTES,
            create_connection=Connection,
            write_limit=limits.CHUNK_BYTES,
            open_timeout=limits.HANDSHAKE_SECONDS,
            ping_interval=self._settings.heartbeat,
            ping_timeout=self._settings.heartbeat,
            close_timeout=2,
            server_header=None,
            logger=QUIET,
        )

    async def _check_request(self, connection: ServerConnection, request: Request, via_hub: bool) -> Response | None:
        """What comes through a hub arrives on loopback, but the owner's pages and link are not for it."""
        if request.path == health.PATH:
            return await health.respond(connection, self._state)
        try:
            self._gate.check_host(request)
            if not via_hub and (response := await self._office.page(connection, request)):
                return response
            address = "hub" if via_hub else connection.remote_address[0]
            admission = await self._gate.admit(request, address)
            if via_hub and admission.user == users.OWNER:
                raise Refusal(HTTPStatus.UNAUTHORIZED, "through a hub, only invitations work; get one")
            (self._calls if admission.path in self._endpoints else self._sessions).check_room(admission.user)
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
        if endpoint := self._endpoints.get(admission.path):
            await self._calls.serve(endpoint, connection, admission)
        else:
            await self._sessions.serve(connection, admission)

    def _serve_worker(self, user: users.User, sock: socket.socket) -> None:
        Services(sock, user, self._facilities).serve()

    async def _watch(self) -> None:
        """Act on what the owner's commands have written."""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            try:
                self._sessions.cut_hoarders()
                self._calls.cut_hoarders()
                await asyncio.gather(self._sessions.cut_revoked(), self._calls.cut_revoked())
                await self._jobs.start_approved(self._meetings.attend)
                await self._trainers.stop_unwanted()
                self._deliveries.drop_stale()
                await self._links.cut_unwanted()
                await asyncio.to_thread(reserve.fill, self._state.path)
            except SyftError as error:
                logger.error("%s", error)
            except Exception:  # Revocations must go on being noticed.
                logger.exception("The node could not act on its state folder.")
