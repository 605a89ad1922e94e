"""PySyft 0.2 clients against whole nodes."""

import contextlib
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import syftnode as sy
from syftnode.compat import pieces
from syftnode.compat.peer_moves import MoveOpening
from syftnode.node.peers.calls import OutgoingCall
from syftnode.node.signing import Signer
from syftnode.node.state import StateFolder
from syftnode.node.state.peers import Peer
from syftnode.protocol.url import Link
from tests.compat import replay
from tests.compat.client import NodeSaid, Pointer, command, detailed, framed, over, unframed
from tests.support import eventually, made_up_table, site, write_table

X = torch.arange(6.0).view(2, 3)
DATA, TARGETS, LABELS = made_up_table(0)
LEASE = 2


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """Bob hosts a public and a private dataset, and he and Alice are each other's peers."""
    folder = tmp_path_factory.mktemp("dialect")
    options = "--heartbeat", "0.5", "--lease", str(LEASE), "--memory", "2GiB"
    with site(folder / "b", "--id", "bob", *options) as bob, site(folder / "a", "--id", "alice") as alice:
        table = write_table(folder / "table.csv", DATA, LABELS)
        bob.run("data", "add", "open", table, "--target", "label", "--public", "--tag", "#rows")
        bob.run("data", "add", "closed", table, "--target", "label", "--tag", "#rows")
        bob.run("peer", "add", alice.run("invite", "bob"))
        alice.run("peer", "add", bob.run("invite", "alice"))
        yield {"bob": bob, "alice": alice}


@pytest.fixture
def dial(sites, request):
    """Connects as a user who is new in this test. A client's `drop()` ends its socket as PySyft's `close()` does."""
    links = {}
    with contextlib.ExitStack() as stack:

        def dial(user="ann", node="bob"):
            if (user, node) not in links:
                links[user, node] = sites[node].run("invite", f"{user}.{request.node.name[-50:]}")
            socket = stack.enter_context(connect(links[user, node], proxy=None, max_size=None, ping_interval=None))
            client = over(socket, node)
            client.socket, client.link, client.drop = socket, links[user, node], socket.close_socket
            client.worker("_log_msgs", value=False)
            return client

        yield dial


def test_the_node_process_loads_neither_torch_nor_the_dialect():
    code = "import sys, syftnode.node.server; print({'torch', 'syftnode.compat'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_a_token_is_needed(sites):
    with pytest.raises(InvalidStatus, match="401"):
        connect(sites["bob"].link.partition("?")[0], proxy=None)


def test_recorded_traffic_replays_over_sockets(dial):
    for name in ("train_linear", "reconnect", "plan_with_state", "search"):
        dial().worker("clear_objects", return_self=False)
        replay.replay(name, dial)


def test_objects_outlive_their_connections_until_the_lease_ends(dial):
    client = dial()
    x = client.send(X)
    for _ in range(3):
        client.drop()
        time.sleep(0.1)
        client = dial()
        assert client.call("numel", x) == 6
    client.drop()
    time.sleep(LEASE + 1)
    assert dial().worker("objects_count") == 0


def test_an_idle_client_is_not_pinged(dial, monkeypatch):
    client, frames = dial(), []
    monkeypatch.setattr(client.socket, "process_event", frames.append)
    time.sleep(1.2)
    assert frames == []


def test_clients_at_once_get_their_own_replies(dial):
    def work(number, client):
        return [client.compute("__add__", client.send(torch.tensor(number)), step).item() - step for step in range(15)]

    clients = [dial(f"user{number % 2}") for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        answers = pool.map(work, range(6), clients)
        with pytest.raises(NodeSaid, match="ProtocolError"):
            dial("junk").ask("junk")
        assert list(answers) == [[number] * 15 for number in range(6)]


def test_each_kind_of_frame_is_answered_in_kind(dial):
    client, count = dial(), [53, [[5, [b"objects_count"]], [6, [[6, []], [0, []], [1, []]]]]]
    assert client.exchange(framed(count)) == "b'2800'"
    assert client.exchange(framed(count, as_hex=False)) == b"\x28\x00"


def test_a_message_may_be_larger_than_a_native_frame(dial):
    client, large = dial(), torch.randn(2**21 + 2**18)
    assert client.get(client.send(large)).equal(large)


def test_the_reply_to_a_request_that_was_given_up_is_dropped(dial):
    client = dial()
    x, wide = client.send(X), client.call("expand", client.send(torch.ones(1, dtype=torch.int64)), 2**31)
    client.socket.send(framed(command("sum", wide, ids=(1,))))
    time.sleep(0.35)
    assert detailed(unframed(client.exchange(framed([35, [x.id, None, None]])))).equal(X)
    assert client.get(Pointer(1)).item() == 2**31


def test_a_slow_reply_still_arrives(dial):
    client = dial()
    assert client.compute("sum", client.call("expand", client.send(torch.tensor([1])), 2**30)).item() == 2**30


def test_the_quota_holds_and_a_crash_is_a_message(dial):
    client = dial()
    x = client.send(torch.tensor([-(2**63)]))
    with pytest.raises(NodeSaid, match="QuotaError"):
        client.call("torch.zeros", None, 10**12)
    with pytest.raises(NodeSaid, match=r"WorkerLostError.*crashed.*aten\.div"):
        client.call("__truediv__", x, client.send(torch.tensor([-1])))
    with pytest.raises(NodeSaid, match=r"WorkerLostError.*has no object"):
        client.get(x)
    again = command("div", client.send(torch.tensor([-(2**63)])), client.send(torch.tensor([-1])))
    assert client.exchange(framed(again, as_hex=False))[0] in (40, 41)  # raw, as its request was
    assert client.get(client.send(X)).equal(X)


def test_public_datasets_are_found_and_stay_as_they_are(dial):
    client = dial()
    ((code, (_, name, *_)),) = client.search("#rows")
    name = detailed(name)
    data = client.call("get_data", name)
    for attempt in (lambda: client.call("zero_", data), lambda: client.call("torch.neg", None, data, out=data)):
        with pytest.raises(NodeSaid, match="read-only"):
            attempt()
    weights = client.send(torch.ones_like(DATA).requires_grad_())
    client.call("__setattr__", weights, "grad", data)
    with pytest.raises(NodeSaid, match="read-only"):
        client.call("backward", client.call("sum", weights))
    for _ in range(2):
        got_data, got_targets, *_ = client.get(Pointer(name))[1]
        client.ask([38, [1, [[5, [name.encode()]]]]])
        client.worker("clear_objects")
        assert detailed(got_data).equal(DATA)
        assert detailed(got_targets).equal(TARGETS)
    assert (code, client.call("__len__", name), len(client.search("open"))) == (57, len(DATA), 1)


def test_private_data_and_other_users_objects_are_out_of_reach(dial):
    ann, eve = dial("ann"), dial("eve")
    x = ann.send(X, tags={"#ann"})
    with sy.connect(eve.link) as native:
        held = native.datasets["closed"].data.tag("#held")
        assert len(native.search("#held")) == 1
        assert [eve.search(query) for query in ("closed", "dataset:closed", "#ann", x.id, "#held")] == [[]] * 5
        for object_id in ("closed", "dataset:closed", x.id, held.id_at_location):
            for user in (None, "owner", "ann"):
                with pytest.raises(NodeSaid, match="has no object"):
                    eve.get(Pointer(object_id), user)
    eve.ask([38, [1, [x.id]]])
    eve.worker("clear_objects")
    assert ann.get(x).equal(X)


def test_revoking_a_link_ends_its_connection(sites, dial, request):
    client = dial()
    sites["bob"].run("revoke", f"ann.{request.node.name[-50:]}")
    with pytest.raises(ConnectionClosed, match="revoked"):
        client.socket.recv(10)


def test_move_reaches_the_same_user_on_a_peer_and_nobody_else(sites, dial):
    bob, eve = dial(), dial("eve", "alice")
    x = bob.send(X, tags={"#moved"})
    with pytest.raises(NodeSaid, match="connect to it first"):
        bob.move(x, "alice")
    with pytest.raises(NodeSaid, match="no peer called 'charlie'"):
        bob.move(x, "charlie")
    alice = dial(node="alice")
    moved = bob.move(x, "alice")
    assert [client.worker("objects_count") for client in (bob, alice, eve)] == [0, 1, 0]
    assert alice.search("#moved") == []  # A stranger could have sent it, so it is hidden until its id is used.
    with pytest.raises(NodeSaid, match="has no object"):
        eve.get(moved)
    assert alice.compute("__add__", moved, 1).equal(X + 1)
    assert len(alice.search("#moved")) == 1
    eventually(lambda: "send to peer" in sites["bob"].run("audit"))


def test_an_invitation_alone_brings_nothing_to_another_user(sites, dial, tmp_path):
    link, stranger = Link.parse(dial("eve").link), Signer(StateFolder(tmp_path, create=True))
    key = sites["bob"].run("identity")
    for claimed in (None, stranger.public.hex(), sites["alice"].run("identity")):
        call, opening = OutgoingCall(Peer("bob", f"loopback:{key}", key, link), MoveOpening.path), MoveOpening("ann", 1)
        call.sign(opening, stranger)
        opening.signer = claimed
        with contextlib.closing(call), pytest.raises(sy.AuthenticationError, match="its own peers alone"):
            call.open(opening)


def test_a_move_replaces_nothing(dial):
    bob, alice = dial(), dial(node="alice")
    there = alice.send(X)
    bob.ask(command("torch.ones", None, 1, ids=(there.id,)))
    with pytest.raises(NodeSaid, match="that id already"):
        bob.move(Pointer(there.id), "alice")
    assert alice.get(there).equal(X)
    assert bob.get(Pointer(there.id)).item() == 1


@pytest.mark.slow
def test_messages_are_served_up_to_the_limit(dial):
    client, large = dial(), torch.randn(25 * 2**20)
    assert client.get(client.send(large)).equal(large)
    x = client.send(X)
    with pytest.raises(ConnectionClosed):
        client.exchange(bytes(pieces.MESSAGE_BYTES + 1))
    assert dial().get(x).equal(X)
