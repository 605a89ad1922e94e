"""Brings the members of an approved joint program together.

A node whose owner has approved asks the others how they stand, holding no job slot. When all are ready it takes one,
and each pair of members makes a link. The later seat dials.

A caller connects to `/joint` with its invitation, and is greeted with `{"identity", "offer"}`. It says `{"program",
"signer", "offer", "said", "signature"}`, where `said` is "status" or "link", and hears `{"said", "signature"}`. That is
"link", after which the frames are those of `pump.py`, sealed; or "ready", "unknown" or the request's status.
"""

import asyncio
import contextlib
import itertools
import logging
import random
import socket
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from syftnode.node.auth import Admission
from syftnode.node.peers import deliveries
from syftnode.node.peers.handshake import Handshake
from syftnode.node.peers.peer_streams import End, PeerStreams
from syftnode.node.signing import Signer
from syftnode.node.state import StateFolder, audit, joint
from syftnode.node.state.peers import Peer
from syftnode.node.state.requests import Job
from syftnode.node.state.users import User
from syftnode.protocol.errors import LimitError, ProtocolError, SharingError, SyftError
from syftnode.transport.server import Connection

logger = logging.getLogger("syftnode.node")

PATH = "/joint"

# A member that becomes ready calls the others, so these pauses delay only the news of a denial, or of a node's return.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 20.0

# For the links, once all were ready. One may have given its slot to another job since, and then the others let go too.
_MEETING_SECONDS = 20.0
_TURN_SECONDS, _TURNS_PER_QUESTION = 0.05, 10

_ENDED = {"denied": "denied it", "withdrawn": "had it withdrawn", "failed": "failed", "done": "has ended its run"}


@dataclass
class _Meeting:
    ready: set[str] = field(default_factory=set)  # the keys of the members that were, when they were last asked
    callers: set[str] = field(default_factory=set)  # since that asking began
    unreached: set[str] = field(default_factory=set)
    news: asyncio.Event = field(default_factory=asyncio.Event)
    ends: dict[str, End] = field(default_factory=dict)  # by the other member's key, while this node holds a slot


class Rendezvous:
    def __init__(self, state: StateFolder, signer: Signer, links: PeerStreams, slots: asyncio.Semaphore) -> None:
        self._state = state
        self._signer = signer
        self._links = links
        self._slots = slots
        self._meetings: dict[str, _Meeting] = {}

    @contextlib.asynccontextmanager
    async def attend(self, request: Job) -> AsyncIterator[list[int]]:
        """Waits for as long as it takes. The block has a job slot, and a socket to each other member, by seat."""
        meeting = self._meetings[request.id] = _Meeting()
        try:
            while True:
                others = await self._all_ready(request, meeting)
                async with self._slots:
                    with contextlib.ExitStack() as stack:
                        stack.callback(meeting.ends.clear)
                        if sockets := await self._gather(request, meeting, others, stack):
                            yield [each.fileno() for each in sockets]
                            return
                await asyncio.sleep(random.uniform(0.2, 1.5))  # so that two programs do not block each other for ever
        finally:
            del self._meetings[request.id]

    async def _all_ready(self, request: Job, meeting: _Meeting) -> dict[int, Peer]:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            async with self._slots:  # There is no use in asking before one is free.
                meeting.callers.clear()
            others = await asyncio.to_thread(joint.others, self._state, request.review)
            heard = await asyncio.gather(*(_in_thread(self._ask, request, meeting, peer) for peer in others.values()))
            for peer, status in zip(others.values(), heard, strict=True):
                if status in _ENDED:
                    raise SharingError(f"the joint program cannot run, since your peer {peer.name} {_ENDED[status]}")
            meeting.ready = {peer.signer for peer, said in zip(others.values(), heard, strict=True) if said == "ready"}
            if len(meeting.ready) == len(others):
                return others
            if meeting.callers <= meeting.ready:
                meeting.news.clear()
            else:
                meeting.news.set()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(meeting.news.wait(), pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def _gather(
        self, request: Job, meeting: _Meeting, others: dict[int, Peer], stack: contextlib.ExitStack
    ) -> list[socket.socket]:
        """The sockets, once every member has all its links. None at all if that takes too long."""
        loop, user, sockets = asyncio.get_running_loop(), User(request.user, request.user_name), []
        with contextlib.ExitStack() as on_failure, contextlib.suppress(OSError, LimitError):
            on_failure.callback(self._links.close, meeting)
            for peer in others.values():
                meeting.ends[peer.signer], theirs = self._links.open(user, meeting)
                sockets.append(stack.enter_context(theirs))
            async with asyncio.timeout(_MEETING_SECONDS):
                for seat, peer in others.items():
                    if not await self._join(request, meeting, peer, dials=seat < request.review["joint"]["seat"]):
                        return []
                for each in sockets:
                    each.setblocking(False)
                    await loop.sock_sendall(each, b"!")
                heard = [await loop.sock_recv(each, 1) for each in sockets]
            if all(heard):
                for each in sockets:
                    each.setblocking(True)
                on_failure.pop_all()  # The job's last messages must arrive, so from here the links end by themselves.
                return sockets
        return []

    async def _join(self, request: Job, meeting: _Meeting, peer: Peer, dials: bool) -> bool:
        """False if that member is no longer ready. It may be waiting for this node's slot, in another program."""
        end = meeting.ends[peer.signer]
        for turn in itertools.count(1):
            if end.pump:
                break
            if dials or turn % _TURNS_PER_QUESTION == 0:
                said = await _in_thread(self._ask, request, meeting, peer, end if dials else None)
                if said != "ready":
                    return end.pump is not None
            await asyncio.sleep(_TURN_SECONDS)
        return True

    def _ask(self, request: Job, meeting: _Meeting, peer: Peer, end: End | None = None) -> str | None:
        """How that member stands, or None if it cannot be reached. Given an end, it is asked for a link."""
        program, said = request.review["joint"]["hash"], "link" if end else "status"
        try:
            with contextlib.ExitStack() as stack:
                websocket, greeting = deliveries.call(peer.link, peer.identity, PATH)
                stack.callback(websocket.close)
                handshake = Handshake(self._signer, is_caller=True)
                handshake.meet(program, peer.signer, greeting.get("offer"))
                opening = {"program": program, "signer": self._signer.public.hex(), "offer": handshake.offer}
                heard = deliveries.ask(websocket, peer.link, **opening, said=said, signature=handshake.sign(said))
                handshake.verify(heard.get("said"), heard.get("signature"))
                if end and heard["said"] == "link":
                    audit.record(self._state, request.user_name, "open link", peer=peer.name, request=request.id)
                    self._links.carry_dialled(end, websocket, peer.identity, handshake.seal())
                    stack.pop_all()
        except SyftError as error:
            if peer.signer not in meeting.unreached:
                logger.warning("Request %s is waiting for the peer %s: %r", request.id, peer.name, str(error))
            meeting.unreached.add(peer.signer)
            return None
        meeting.unreached.discard(peer.signer)
        return str(heard.get("said"))

    async def receive(self, connection: Connection, admission: Admission) -> None:
        handshake = Handshake(self._signer, is_caller=False)
        greeting = {"identity": self._signer.public.hex(), "offer": handshake.offer}
        async with deliveries.answering(connection, **greeting) as opening:
            program, key = str(opening.get("program")), str(opening.get("signer"))
            handshake.meet(program, key, opening.get("offer"))
            handshake.verify(opening.get("said"), opening.get("signature"))
            if not program.isascii():
                raise ProtocolError("a joint program is named by its hash, in hex")
            request = await asyncio.to_thread(joint.find, self._state, program, key)
            said = request.status if request else "unknown"
            if request and said in ("approved", "running") and (meeting := self._meetings.get(request.id)):
                meeting.callers.add(key)
                if key not in meeting.ready:
                    meeting.news.set()
                end = meeting.ends.get(key)
                if opening.get("said") == "link" and end and end.pump is None:
                    answer = {"said": "link", "signature": handshake.sign("link")}
                    await self._links.carry_admitted(end, connection, admission, handshake.seal(), **answer)
                    return
                if end or not self._slots.locked():
                    said = "ready"
            deliveries.answer(connection, said=said, signature=handshake.sign(said))


async def _in_thread(work: Callable[..., Any], *args: Any) -> Any:
    """A call to a peer can take many seconds, so it keeps neither the loop's own threads nor the node from stopping."""
    outcome: Future[Any] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work(*args))
            except Exception as error:
                outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)
