"""The exchange that begins every call between peers, as JSON that a node of another release might send."""

import contextlib
import json
import time

import pytest

from syftnode.node.peers.peer_streams import PeerStream
from syftnode.node.state import users
from syftnode.transport.dial import dial_for
from tests.node.peers.test_peer_streams import Served


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with contextlib.closing(Served(tmp_path_factory.mktemp("node"))) as served:
        yield served


@contextlib.contextmanager
def called(node, path):
    """Gives a function that sends a frame and returns the answer."""
    with contextlib.closing(dial_for(node.link.below(path), (), 10)) as socket:

        def ask(frame):
            socket.send(frame if isinstance(frame, bytes) else json.dumps(frame).encode(), text=False)
            return json.loads(socket.next_message(time.monotonic() + 10))

        assert json.loads(socket.next_message(time.monotonic() + 10))["identity"] == node.node._identity
        yield ask


@pytest.mark.parametrize("frame", [b"", b"\xff", b"[" * 1000, [], {}, {"ticket": 1, "size": "1", "user": 1}])
@pytest.mark.parametrize(
    ("path", "code"),
    [("/deliver", "protocol"), ("/link", "protocol"), ("/joint", "authentication"), ("/pysyft-move", "authentication")],
)
def test_a_malformed_opening_is_answered_with_an_error(node, path, code, frame):
    with called(node, path) as ask:
        assert ask(frame)["code"] == code


def test_a_ticket_serves_only_its_own_path_and_a_refusal_does_not_use_it_up(node):
    facilities = node.node._facilities
    delivery = facilities.deliveries.expect(users.OWNER)
    stream, local = facilities.streams.open(users.OWNER, None)
    with local:
        for path, ticket, size, code in (
            ("/link", delivery, 3, "not_found"),
            ("/deliver", stream.ticket, 3, "not_found"),
            ("/deliver", delivery, 0, "protocol"),
            ("/deliver", delivery, 2**60, "quota"),
        ):
            with called(node, path) as ask:
                assert ask({"ticket": ticket, "size": size})["code"] == code
        assert not any(each.is_redeemed for each in node.node._tickets.listed(PeerStream))
    with called(node, "/deliver") as ask:
        assert ask({"ticket": delivery, "size": 3, "from a later release": True}) == ask(b"abcd") == {}
    with open(facilities.deliveries.claim(users.OWNER, delivery), "rb") as file:
        file.seek(0)
        assert file.read() == b"abc"
