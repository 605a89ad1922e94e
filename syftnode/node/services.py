"""What a worker may ask of its node. A worker runs a user's operators, so it is given nothing that the user is not."""

import contextlib
import logging
import os
import socket
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from syftnode.node import peering
from syftnode.node.jobs import Jobs
from syftnode.node.peering import Deliveries
from syftnode.node.state import State, audit, datasets, peers, published, requests
from syftnode.node.state.users import GUEST, User
from syftnode.protocol import limits
from syftnode.protocol.errors import (
    LimitError,
    ObjectNotFoundError,
    ProtocolError,
    StateError,
    SyftError,
    no_such_dataset,
)
from syftnode.worker import ipc

logger = logging.getLogger("syftnode.node")

_FREEING = ("withdraw", "publish", "unpublish")  # the services that can leave a file unused


class Services:
    """For one worker. A question is a service's name, the size of the upload that follows it, and its arguments."""

    def __init__(
        self, sock: socket.socket, user: User, node: str, state: State, jobs: Jobs, deliveries: Deliveries, disk: int
    ) -> None:
        self._socket = sock
        self._user = user
        self._node = node
        self._state = state
        self._jobs = jobs
        self._disk = disk
        self._unread = 0
        self._lent: list[int] = []
        self._services: dict[str, Callable[..., Any]] = {
            "dataset_tags": lambda: {name: dataset.about["tags"] for name, dataset in self._datasets().items()},
            "open_dataset": self._open_dataset,
            "file_request": self._file_request,
            "list_requests": lambda request: requests.as_requester_sees(state, user, request),
            "get_result": self._get_result,
            "withdraw": lambda request: requests.withdraw(state, user, request),
            "publish": self._publish,
            "unpublish": lambda tags: published.take_down(state, user, tags),
            "find_published": lambda tags: published.find(state, tags),
            "open_published": lambda number: self._lend(published.file_of(state, number)),
            "has_peer": lambda identity: peers.link_to(state, identity) is not None,
            "send_to_peer": self._send_to_peer,
            "expect": lambda: deliveries.expect(user),
            "claim": lambda ticket: self._lent.append(deliveries.claim(user, ticket)),
        }

    def serve(self) -> None:
        """Answer until the worker ends. It blocks on the disk and the network, so it needs a thread of its own."""
        with self._socket, contextlib.suppress(EOFError, OSError, ValueError):
            while True:
                question, received = ipc.receive(self._socket)
                try:
                    answer = self._answer(question)
                    for _ in self._upload():
                        pass
                    ipc.send(self._socket, answer, self._lent)
                finally:
                    ipc.close_all([*received, *self._lent])
                    self._lent.clear()

    def _answer(self, question: Any) -> tuple[str | None, Any]:
        try:
            service, size, *args = question
            self._unread = int(size)
            answer = self._services[service](*args)
            if service in _FREEING:
                self._state.sweep()
            return None, answer
        except SyftError as error:
            failure = error
        except OSError as error:
            failure = StateError(f"node {self._node!r} cannot use its disk ({error.strerror}); tell its owner")
        except (LookupError, TypeError, ValueError, OverflowError):
            failure = ProtocolError("the node did not understand its worker")
        if isinstance(failure, StateError):
            logger.error("%s", failure)
        ipc.close_all(self._lent)
        self._lent.clear()
        return failure.code, str(failure)

    def _upload(self) -> Iterator[bytes]:
        while self._unread > 0:
            piece = ipc.exactly(self._socket, min(self._unread, limits.CHUNK_BYTES))
            self._unread -= len(piece)
            yield piece

    def _lend(self, file: str) -> None:
        self._lent.append(os.open(self._state.files / file, os.O_RDONLY))

    def _check_disk(self, more: int) -> None:
        used = self._state.rows("SELECT total(size) FROM disk_use WHERE user = ?", self._user.number)[0][0]
        if used + more > self._disk:
            raise LimitError(
                f"this needs {more:,} bytes of the node's disk, and you have {max(self._disk - int(used), 0):,} left; "
                "withdraw() old requests, unpublish() objects, or ask the owner for a larger --disk"
            )

    @contextlib.contextmanager
    def _stored_upload(self) -> Iterator[Path]:
        """The upload as a file, which stays only if the block ends well."""
        self._check_disk(self._unread)
        with self._state.adding_file(".safetensors") as path:
            with self._state.writing(path) as draft, draft.open("wb") as file:
                file.writelines(self._upload())
            yield path

    def _datasets(self) -> dict[str, datasets.Hosted]:
        hosted = datasets.hosted(self._state)
        return {name: dataset for name, dataset in hosted.items() if dataset.public or self._user != GUEST}

    def _open_dataset(self, name: str) -> dict[str, Any]:
        hosted = self._datasets()
        if name not in hosted:
            raise no_such_dataset(self._node, name, list(hosted))
        dataset = hosted[name]
        for file in filter(None, (dataset.file if dataset.public else None, dataset.mock_file)):
            self._lend(file)
        return {**dataset.about, "version": dataset.file, "mock": bool(dataset.mock_file)}

    def _file_request(self, reason: str) -> Any:
        if self._user == GUEST or type(reason) is not str or len(reason) > limits.REASON_CHARACTERS:
            raise ProtocolError("a request needs an invited user and a reason")
        requests.check_room(self._state, self._user)
        with self._stored_upload() as program:
            review = self._jobs.review(program)
            self._check_disk(program.stat().st_size + review["bytes"])
            request = requests.file(self._state, self._user, reason, program, review)
        logger.info("%s filed request %s. See it with `syftnode requests show %s`.", self._user.name, request, request)
        return requests.as_requester_sees(self._state, self._user, request)[0]

    def _get_result(self, request: str) -> Any:
        outputs, *files = requests.collect(self._state, self._user, request)
        for file in files:
            self._lend(file)
        return outputs

    def _publish(self, tags: tuple[str, ...], description: str | None) -> int:
        with self._stored_upload() as path:
            return published.add(self._state, self._user, tags, description, path)

    def _send_to_peer(self, identity: str, ticket: str) -> bool:
        """False if the peer cannot be reached, and the client should carry the object itself."""
        peer = peers.link_to(self._state, identity)
        if peer is None:
            return False
        name, link = peer
        size = self._unread
        try:
            peering.deliver(link, identity, ticket, size, self._upload())
        except (ObjectNotFoundError, LimitError):
            raise
        except SyftError as error:
            logger.warning("The peer %s could not be used: %r", name, str(error))
            return False
        audit.record(self._state, self._user.name, "send to peer", peer=name, bytes=size)
        return True
