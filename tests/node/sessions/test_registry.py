"""Resuming, leases and the limits on sessions, frame by frame, against a node whose limits are small."""

import contextlib
import socket
import subprocess
import sys
import threading
import time

import psutil
import pytest
import torch
from websockets.exceptions import ConnectionClosed, InvalidStatus

import syftnode as sy
from syftnode.node.launch import LocalNode
from syftnode.protocol import limits
from syftnode.protocol import messages as m
from syftnode.protocol.url import Link
from syftnode.transport import frames
from tests.support import Site, eventually, raw_client

SMALL = {"CONNECTIONS_PER_USER": 4, "CONNECTIONS": 6, "HANDSHAKE_SECONDS": 2, "PUBLISHED_OBJECTS": 2}
SMALL["REPLAY_BYTES"] = limits.WINDOW_BYTES + 2 * limits.MIB
LEASE = 4


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    script = f"import syftnode.protocol.limits as l; vars(l).update({SMALL}); import syftnode.cli as c; c.main()"
    command = [sys.executable, "-c", script, "serve", "--port", "0", "--state", state, "--lease", str(LEASE)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield Site(LocalNode(process), state)
        finally:
            process.terminate()


@pytest.fixture
def link(node, request):
    return node.run("invite", request.node.name[5:30])


@pytest.fixture
def resume():
    with contextlib.ExitStack() as stack:

        def open_session(link, secret=None, received=0, **options):
            client = stack.enter_context(raw_client(link, close_timeout=0.5, **options))
            client.send(m.Resume(secret, received))
            client.resumed = client.receive()
            return client

        yield open_session


def drop(client):
    client.socket.socket.shutdown(socket.SHUT_RDWR)


def test_a_half_open_socket_is_replaced_and_its_answers_sent_again(link, resume):
    old = resume(link)
    assert old.call(m.ObjectMessage(1, "kept")) == m.Reply(0)
    assert old.call(m.ObjectRequest(1)) == m.Reply(0, "kept")
    new = resume(link, old.resumed.secret, 1)
    assert (new.resumed, new.receive()) == (m.Resumed(old.resumed.secret, 2, 2), m.Reply(0, "kept"))
    with pytest.raises(ConnectionClosed):
        old.receive()


def test_only_its_user_with_its_secret_and_a_true_count_resumes_a_session(node, link, resume):
    own = resume(link)
    own.call(m.ObjectMessage(1, "kept"))
    secret = own.resumed.secret
    for stranger in (resume(node.run("invite", "eve"), secret), resume(link, bytes(32))):
        assert stranger.resumed.secret != secret
        stranger.send(m.Hello((1,)))
        assert isinstance(stranger.receive(), m.Welcome)
        assert stranger.call(m.ObjectRequest(1)).code == "worker_lost"
    assert resume(link, secret, 2).resumed.code == "protocol"
    with raw_client(link, greet=False, subprotocols=["syftnode.v1.json"]) as other:
        for message in (m.Hello((1,)), m.Resume(secret, 1)):
            other.send(sy.serde.serialize(message, "json"))
        assert "in the codec that it began with" in other.socket.recv(30) + other.socket.recv(30)
    assert own.call(m.ObjectRequest(1)) == m.Reply(0, "kept")


def test_pings_and_bad_acks_leave_the_counts_right(link, resume):
    client = resume(link)
    client.send(m.Ping())
    assert client.receive() == m.Ping()
    client.send(m.Ack(7))
    assert client.receive().code == "protocol"
    assert resume(link, client.resumed.secret, 1).resumed[1:] == (1, 1)


def test_a_session_ends_with_its_lease(link):
    with sy.connect(link) as worker, sy.connect(link) as watcher:
        pointer, dial = torch.ones(1).send(worker), worker._session._dial
        worker.synchronize()
        gone = threading.Event()
        worker._session._dial = lambda seconds: gone.wait(60) and dial(seconds)
        worker._session.abort()
        assert watcher.objects_count() == 1
        eventually(lambda: watcher.objects_count() == 0)
        gone.set()
        with pytest.raises(sy.WorkerLostError, match="lease ran out"):
            pointer.get()
        assert torch.ones(1).send(worker).item() == 1


def taken_without_acks(client):
    """The bytes of a 40 MB tensor that come before the node waits for an Ack."""
    client.call(m.Operation("ones", ([10_000_000],), (1,)))
    client.send(m.Call(1, m.ObjectRequest(1)))
    sizes = [len(client.socket.recv(60))]
    with contextlib.suppress(TimeoutError):
        while True:
            sizes.append(len(client.socket.recv(0.7)))
    return sum(sizes)


def test_answers_that_are_never_acknowledged_are_bounded_for_a_connection_and_a_user(link, resume):
    first, second = (taken_without_acks(resume(link)) for _ in range(2))
    assert first <= limits.WINDOW_BYTES + limits.MIB
    assert first + second <= SMALL["REPLAY_BYTES"] + limits.MIB
    data = torch.randn(2**19)
    with sy.connect(link) as same_user:
        assert data.send(same_user).get().equal(data)


def test_sessions_on_lease_make_way_for_new_ones_but_not_for_a_return(link, resume):
    secrets = []
    for _ in range(SMALL["CONNECTIONS_PER_USER"] + 1):
        client = resume(link)
        secrets.append(client.resumed.secret)
        drop(client)
    assert resume(link, secrets[1]).resumed.secret == secrets[1]
    assert resume(link, secrets[0]).resumed.secret != secrets[0]


def test_a_full_node_says_so(node, link, resume):
    for each in (link, node.link) * (SMALL["CONNECTIONS"] // 2):
        resume(each)
    with pytest.raises(sy.LimitError, match="this node has 6 connections"):
        sy.connect(link)
    with pytest.raises(InvalidStatus, match="503"):
        resume(link)


def test_a_handshake_or_a_greeting_that_never_ends_is_cut(link):
    with socket.create_connection(("127.0.0.1", Link.parse(link).port), 30) as slow, raw_client(link, False) as mute:
        slow.sendall(b"GET / HTTP/1.1\r\n")
        assert "must be a Hello" in mute.receive().text
        with contextlib.suppress(ConnectionError):
            assert slow.recv(100) == b""


def test_too_many_published_objects_are_refused(link):
    with sy.connect(link) as worker:
        pointer = torch.ones(1).send(worker).tag("#1").publish().tag("#2").publish().tag("#3")
        with pytest.raises(sy.LimitError, match=r"unpublish\(\) some"):
            pointer.publish()


def test_a_client_that_floods_and_never_reads_slows_only_itself(node, link):
    (frame,) = frames.framed(sy.serde.serialize(m.Call(0, m.ObjectRequest("x" * 100))), False, masked=True)
    router = psutil.Process(node.process.pid)
    with raw_client(link, max_queue=1, close_timeout=0.1) as flooder, sy.connect(node.link) as other:
        pointer, before = torch.zeros(1).send(other), router.memory_info().rss

        def flood():
            with contextlib.suppress(OSError):
                while True:
                    flooder.socket.socket.sendall(frame * 1000)

        flooding = threading.Thread(target=flood)
        flooding.start()
        for count in range(1, 101):
            assert pointer.add_(1).item() == count
            time.sleep(0.002)
        assert flooding.is_alive()
        assert router.memory_info().rss - before < 64 * limits.MIB
        drop(flooder)
        flooding.join()
