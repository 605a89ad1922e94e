"""Who is let in."""

import contextlib
import socket
import urllib.request
from urllib.parse import urlsplit

import psutil
import pytest
import torch
from websockets.exceptions import ConnectionClosed, InvalidStatus

import syftnode as sy
from syftnode.node.auth import FAILURES_PER_MINUTE
from syftnode.protocol import limits
from syftnode.protocol import messages as m
from tests.support import CommandFailed, cli, eventually, raw_client, site


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    log = tmp_path_factory.mktemp("log") / "stderr"
    options = ("--allow-origin", "https://lab.example", "--name", "127.0.0.1", "--name", "node.example")
    with log.open("w") as stderr, site(tmp_path_factory.mktemp("state"), *options, stderr=stderr) as running:
        running.log, running.port = log, urlsplit(running.link).port
        yield running


def status(node, host=None, token=True, **options):
    """The HTTP status that a connection to the node's own port gets, when it claims to be for `host`."""
    link = node.link if token else node.link.partition("?")[0]
    with socket.create_connection(("127.0.0.1", node.port)) as sock:
        try:
            with raw_client(link.replace("127.0.0.1", host or "127.0.0.1"), sock=sock, **options):
                return 101
        except InvalidStatus as refusal:
            return refusal.response.status_code


def test_it_listens_on_loopback_only(node):
    listening = [each.laddr for each in psutil.Process(node.process.pid).net_connections() if each.status == "LISTEN"]
    assert listening == [("127.0.0.1", node.port)]


def test_the_token_is_needed_in_the_link_or_a_header(node):
    token = node.link.partition("token=")[2]
    assert status(node, token=False) == 401
    assert status(node, token=False, additional_headers={"Authorization": f"Bearer {token}"}) == 101
    for offered, expected in ((token, 101), (token + "0", 401)):
        assert status(node, token=False, subprotocols=["syftnode.v1.msgpack", f"syftnode.token.{offered}"]) == expected
    with pytest.raises(sy.AuthenticationError, match="ask the node's owner") as error:
        sy.connect(node.link + "0")
    assert token not in str(error.value)


@pytest.mark.parametrize(
    ("host", "expected"),
    [("localhost", 101), ("node.example", 101), ("evil.example", 403), ("localhost.evil.example", 403)],
)
def test_a_foreign_host_is_refused(node, host, expected):
    assert status(node, host=host) == expected


def test_a_foreign_origin_is_refused(node):
    own = f"http://127.0.0.1:{node.port}"
    origins = {
        own: 101,
        "https://lab.example": 101,
        "https://evil.example": 403,
        "null": 403,
        "http://127.0.0.1:1": 403,
    }
    assert {origin: status(node, origin=origin) for origin in origins} == origins


def test_the_codec_and_version_must_be_agreed(node):
    assert status(node, subprotocols=["syftnode.v1.morse"]) == 400
    assert status(node, subprotocols=["syftnode.v1.morse", "syftnode.v1.msgpack"]) == 101
    for first, code in ((m.Hello((3, 4)), "version"), (m.CountObjects(), "protocol"), (b"\xc1", "protocol")):
        with raw_client(node.link, greet=False) as client:
            client.send(first)
            assert client.receive().code == code
            with pytest.raises(ConnectionClosed):
                client.receive()


def test_failed_logins_are_slowed_and_lock_nobody_out(node):
    statuses = []
    while 429 not in statuses:
        assert len(statuses) <= 2 * FAILURES_PER_MINUTE  # The minute may turn once.
        statuses.append(status(node, token=False))
    assert status(node) == 101


def test_health_needs_no_token(node):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert direct.open(f"http://127.0.0.1:{node.port}/healthz", timeout=10).read() == b"ok\n"
    assert node.run("health") == "ok"


def test_revoking_cuts_live_connections_and_the_name_starts_afresh(node):
    link = node.run("invite", "mallory")
    worker = sy.connect(link)
    pointer = torch.ones(1).tag("#mine").send(worker).publish()
    node.run("revoke", "mallory")

    def is_cut():
        try:
            pointer.get()
        except sy.NodeConnectionError as error:
            return "revoked" in str(error)

    eventually(is_cut)
    with pytest.raises(sy.AuthenticationError):
        sy.connect(link)
    with node.connect("mallory") as again:
        assert again.search("#mine") == []
    with pytest.raises(CommandFailed, match="nobody called 'trent'"):
        node.run("revoke", "trent")


def test_an_invitation_is_neither_stored_nor_logged(node):
    link = node.run("invite", "carol")
    with sy.connect(link) as worker:
        assert worker.user == "carol"
    token = link.partition("token=")[2].encode()
    files = [path for path in (*node.state.rglob("*"), node.log) if path.is_file()]
    assert not any(token in path.read_bytes() for path in files)
    assert "carol" in [user["name"] for user in node.run("users", "--json")]


def test_idle_connections_are_bounded_and_others_are_served(node):
    link = node.run("invite", "hoarder")
    with contextlib.ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(socket.create_connection(("127.0.0.1", node.port)))
        for _ in range(limits.CONNECTIONS_PER_USER):
            stack.enter_context(raw_client(link, ping_interval=None))
        with pytest.raises(sy.LimitError, match="close some"):
            sy.connect(link)
        with sy.connect(node.link) as other:
            assert torch.ones(1).send(other).item() == 1


def test_no_auth_is_refused_where_it_would_expose_anything(tmp_path):
    table = tmp_path / "t.csv"
    table.write_text("a\n1\n2\n")
    with pytest.raises(CommandFailed, match="loopback only"):
        cli("serve", "--no-auth", "--host", "0.0.0.0")
    with pytest.raises(CommandFailed, match="holds private data"):
        cli("serve", "--no-auth", "--data", f"t={table}")
    with site(tmp_path / "state", "--no-auth") as open_node:
        assert "token" not in open_node.link
        with sy.connect(open_node.link) as worker:
            assert worker.user == "guest"
        with pytest.raises(CommandFailed, match="asks for no token"):
            open_node.run("data", "add", "t", table)


def test_a_request_is_bounded_before_its_token_is_read(node):
    for count, expected in ((3, 101), (5, 431)):
        assert status(node, additional_headers={f"X{number}": "a" * 8000 for number in range(count)}) == expected
