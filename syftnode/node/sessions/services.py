"""What a worker may ask of its node. A worker runs a user's operators, so it is given nothing that the user is not."""

import contextlib
import hashlib
import logging
import os
import socket
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from syftnode.node.approvals.runner import Jobs
from syftnode.node.approvals.steps import Trainers
from syftnode.node.peers import deliveries
from syftnode.node.peers.deliveries import Deliveries
from syftnode.node.peers.peer_streams import PeerStreams
from syftnode.node.signing import Signer
from syftnode.node.state import (
    StateFolder,
    budgets,
    datasets,
    joint,
    peers,
    published,
    requests,
    restored,
    training,
)
from syftnode.node.state.users import GUEST, User
from syftnode.privacy.accounting import Cost
from syftnode.process import ipc
from syftnode.protocol import dialects, limits
from syftnode.protocol.errors import (
    LimitError,
    ObjectNotFoundError,
    ProtocolError,
    StateError,
    SyftError,
    no_such_dataset,
)
from syftnode.serde import fields

logger = logging.getLogger("syftnode.node")

# It begins all that a worker may have signed, so that no such signature can be used for anything else.
_SHARING_KEYS = b"syftnode sharing keys 1\0"

_FREEING = ("withdraw", "unpublish", "close_job")  # the services that can leave a file unused


class Facilities(NamedTuple):
    """The parts of a node that its services use."""

    node: str
    state: StateFolder
    jobs: Jobs
    trainers: Trainers
    deliveries: Deliveries
    signer: Signer
    disk: int  # for each user, in bytes
    links: PeerStreams


class Services:
    """For one worker. A question is a service's name, the size of the upload that follows it, and its arguments."""

    def __init__(self, sock: socket.socket, user: User, facilities: Facilities) -> None:
        self._socket = sock
        self._user = user
        self._node, state, self._jobs, self._trainers, deliveries, signer, self._disk, self._links = facilities
        self._state = state
        self._unread = 0
        self._lent: list[int] = []
        self._services: dict[str, Callable[..., Any]] = {
            "dataset_tags": lambda: {name: dataset.about["tags"] for name, dataset in self._datasets().items()},
            "open_dataset": self._open_dataset,
            "describe_dataset": lambda name: self._describe(self._dataset(name), signer),
            "file_request": lambda why: self._state_of(self._file(why)),
            "file_joint": lambda why: self._state_of(self._file(why, member=signer.public.hex())),
            "list_requests": lambda request: requests.as_requester_sees(state, user, request),
            "get_result": self._get_result,
            "withdraw": lambda request: requests.withdraw(state, user, request),
            "file_job": lambda why: self._job_state(self._file(why, is_job=True)),
            "job_state": self._job_state,
            "job_step": self._job_step,
            "close_job": self._close_job,
            "signer": lambda: signer.public,
            "sign_sharing": lambda digest: (
                signer.public,
                signer.sign(_SHARING_KEYS + fields.exactly(bytes, digest)[:64]),
            ),
            "secret": lambda: signer.derive(f"public data {user.number}"),
            "query": self._query,
            "budget": self._budget,
            "publish": self._publish,
            "unpublish": lambda tags: published.take_down(state, user, tags),
            "find_published": lambda tags: published.find(state, tags),
            "open_published": lambda number: self._lend(published.file_of(state, number)),
            "has_peer": lambda identity: peers.find(state, identity) is not None,
            "send_to_peer": self._send_to_peer,
            "expect": lambda: deliveries.expect(user),
            "claim": lambda ticket: self._lent.append(deliveries.claim(user, ticket)),
            "expect_link": self._expect_link,
            "dial_link": self._dial_link,
            **{name: partial(self._for_dialect, code, signer) for name, code in dialects.SERVICES.items()},
        }

    def serve(self) -> None:
        """Answer until the worker ends. It blocks on the disk and the network, so it needs a thread of its own."""
        with self._socket, contextlib.suppress(EOFError, OSError, ValueError), contextlib.ExitStack() as stack:
            stack.callback(self._links.close, self)
            stack.callback(self._trainers.release_all, self)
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
        hosted = restored.served(self._state)
        return {name: dataset for name, dataset in hosted.items() if dataset.public or self._user != GUEST}

    def _dataset(self, name: str) -> datasets.Hosted:
        hosted = self._datasets()
        if name not in hosted:
            restored.refuse_waiting(self._state, [name])
            raise no_such_dataset(self._node, name, list(hosted))
        return hosted[name]

    def _open_dataset(self, name: str) -> dict[str, Any]:
        dataset = self._dataset(name)
        for file in filter(None, (dataset.file if dataset.public else None, dataset.mock_file)):
            self._lend(file)
        return {**dataset.about, "version": dataset.file, "mock": bool(dataset.mock_file)}

    @staticmethod
    def _describe(dataset: datasets.Hosted, signer: Signer) -> tuple[Any, str]:
        """The version is keyed, so that no guess at the rows can be checked against it."""
        return dataset.about["labels"], signer.derive(f"version {dataset.digest}").hex()[:32]

    def _file(self, reason: str, is_job: bool = False, member: str | None = None) -> str:
        """`member` is this node's key, if the request is for a joint program."""
        if self._user == GUEST or type(reason) is not str or len(reason) > limits.REASON_CHARACTERS:
            raise ProtocolError(
                f"a request needs an invited user, and a reason of up to {limits.REASON_CHARACTERS} characters"
            )
        requests.check_room(self._state, self._user)
        with self._stored_upload() as program:
            review = self._jobs.review(self._user, program, is_job=is_job, member=member)
            if is_job:
                request = training.file(self._state, self._user, reason, program, review)
            else:
                size = program.stat().st_size + review["bytes"]
                self._check_disk(size)
                request = (joint if member else requests).file(self._state, self._user, reason, program, review, size)
        logger.info("%s filed request %s. See it with `syftnode requests show %s`.", self._user.name, request, request)
        return request

    def _state_of(self, request: str) -> Any:
        return requests.as_requester_sees(self._state, self._user, request)[0]

    def _job_state(self, job: str) -> Any:
        request = training.take_up(self._state, self._user, job)
        self._trainers.hold(job, self)
        return training.as_requester_sees(request)

    def _job_step(self, job: str, step: str) -> None:
        """The answer comes later, on a socket that is lent now."""
        training.check_active(training.get(self._state, self._user, job))
        self._trainers.hold(job, self)
        self._check_disk(self._unread)
        with contextlib.ExitStack() as on_failure:
            given, digest = on_failure.enter_context(tempfile.TemporaryFile(dir=self._state.files)), hashlib.sha256()
            for piece in self._upload():
                digest.update(piece)
                given.write(piece)
            given.flush()
            self._lent.append(self._trainers.step(self._user, job, str(step), given, digest.hexdigest()))
            on_failure.pop_all()

    def _close_job(self, job: str, final: bool) -> None:
        training.get(self._state, self._user, job)
        self._trainers.release(job)
        if final:
            training.close(self._state, self._user, job)

    def _query(self, name: str, epsilon: float, query: Any) -> None:
        self._lent.append(self._trainers.query(self._user, self._dataset(name), Cost(epsilon), query))

    def _budget(self, name: str) -> float | None:
        left = budgets.remaining(self._state, self._dataset(name))
        return left.epsilon if left else None

    def _get_result(self, request: str, as_share: bool = False) -> Any:
        outputs, *files = requests.collect(self._state, self._user, request, as_share)
        for file in files:
            self._lend(file)
        return outputs

    def _publish(self, tags: tuple[str, ...], description: str | None, kind: Any, layout: Any) -> int:
        facts = kind and fields.count(kind), layout and fields.layout(layout)
        with self._stored_upload() as path:
            return published.add(self._state, self._user, tags, description, facts, path)

    def _with_peer(self, identity: str, use: Callable[[peers.Peer], object]) -> bool:
        """False if the peer cannot be reached, and the client should carry the bytes itself."""
        peer = peers.find(self._state, identity)
        if peer is None:
            return False
        try:
            use(peer)
        except (ObjectNotFoundError, LimitError):
            raise
        except SyftError as error:
            logger.warning("The peer %s could not be used: %r", peer.name, str(error))
            return False
        return True

    def _send_to_peer(self, identity: str, ticket: str) -> bool:
        return self._with_peer(
            identity,
            lambda peer: deliveries.deliver(self._state, self._user, peer, ticket, self._unread, self._upload()),
        )

    def _for_dialect(self, code: str, signer: Signer, *args: Any) -> Any:
        return dialects.load(code)(self._state, signer, self._user, self._unread, self._upload(), *args)

    def _expect_link(self) -> str:
        end, theirs = self._links.open(self._user, self)
        self._lent.append(theirs.detach())
        return end.ticket

    def _dial_link(self, identity: str, ticket: str) -> bool:
        return self._with_peer(
            identity, lambda peer: self._lent.append(self._links.dial(self._user, self, peer, ticket).detach())
        )
