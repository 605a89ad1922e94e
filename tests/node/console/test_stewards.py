"""What a named steward can do, and what their link is refused for."""

import contextlib
import itertools
import sys
import time

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

import syftnode as sy
from syftnode.cli import main
from syftnode.node.state import StateFolder
from syftnode.protocol import messages as m
from syftnode.protocol.url import Link
from syftnode.transport import dial
from tests.hub.hubs import running_hub
from tests.js.tools import javascript
from tests.node.console.clients import at_owner, get, owner_calls, token_of
from tests.owner_questions import om
from tests.support import CommandFailed, eventually, raw_client, site

_NUMBERS = itertools.count()


@contextlib.contextmanager
def steward_of(node):
    name = f"Grace O'Neill {next(_NUMBERS)}"
    try:
        yield name, node.run("invite", name, "--steward")
    finally:
        with contextlib.suppress(CommandFailed):
            node.run("revoke", name)


@pytest.fixture
def grace(clinic):
    with steward_of(clinic) as name_and_link:
        yield name_and_link


def test_decisions_are_logged_as_the_stewards(clinic, ada, grace):
    name, link = grace
    first, second = (ada.datasets["ward"].data.mean(0).request(reason) for reason in "ab")
    study = sy.Study(ada, "Why", datasets=["ward"])
    with owner_calls(link) as ask:
        ask(om.PreviewRequest(first.id))
        ask(om.Approve(first.id, ask(om.ShowRequest(first.id))["digest"]))
        ask(om.Deny(second.id, None))
        ask(om.NarrowStudy(study.id, analyses=("cox",)))
    first.result(60)
    theirs = [entry["action"] for entry in clinic.run("audit", "--json") if entry["actor"] == name]
    assert theirs == ["preview request", "approve request", "deny request", "narrow study"]
    assert clinic.show(first)["decided_by"] == name


def test_a_steward_cannot_invite_revoke_or_read_the_owners_pages(clinic, ada, grace):
    with owner_calls(grace[1]) as ask:
        assert {each["name"]: each["role"] for each in ask(om.ListUsers())}[grace[0]] == "steward"
        for question in (om.Invite("friend"), om.Invite(grace[0]), om.Revoke(ada.name)):
            with pytest.raises(sy.GetNotPermittedError, match="only the node's owner"):
                ask(question)
    for path in ("/metrics", "/sandbox"):
        status, _, text = get(clinic.link, path, Authorization=f"Bearer {token_of(grace[1])}")
        assert (status, "steward" in text) == (403, True)
    with pytest.raises(InvalidStatus, match="403"), raw_client(at_owner(grace[1]), origin="https://lab.example"):
        pass


def test_a_stewards_link_is_not_a_users(clinic, grace, capsys, tmp_path):
    link = grace[1]
    with pytest.raises(sy.AuthenticationError, match="this is a steward's link"):
        sy.connect(link)
    for path in ("/", "/peer", "/owner/", "/owner/x"):  # With no subprotocol, as a peer or PySyft 0.2 dials.
        with pytest.raises(InvalidStatus) as caught, raw_client(Link.parse(link).below(path).url(), subprotocols=None):
            pass
        assert b"steward's link" in caught.value.response.body
    StateFolder(tmp_path / "peer", create=True).close()
    for command in (["doctor", link], ["peer", "add", link, "--state", str(tmp_path / "peer")]):
        assert main(command) == 1
        assert "steward's link, which opens only the console" in "".join(capsys.readouterr())


def test_javascript_knows_whose_link_it_is(clinic):
    body = """
        const owner = await sy.connectOwner(given.owner);
        const steward = await sy.connectOwner(await owner.invite("Iris", { steward: true }));
        const address = await owner.invite("iris", { forBrowser: true });
        await steward.closed;
        await owner.revoke("IRIS");
        owner.close();
        return [steward.user, steward.isOwner, owner.isOwner, address.split("=")[0]];
    """
    console = f"http://{Link.parse(clinic.link).address}/console/#token"
    assert javascript(body, owner=clinic.link) == ["Iris", False, True, console]


@pytest.mark.parametrize("command", ["revoke", "invite"])
def test_revoking_or_replacing_ends_their_consoles_within_a_second(clinic, grace, command):
    name, link = grace
    with raw_client(at_owner(link)) as client:
        printed = clinic.run(command, name)
        began = time.monotonic()
        with pytest.raises(ConnectionClosed):
            client.receive()
        assert time.monotonic() - began < 1
    if command == "invite":
        with raw_client(at_owner(printed), greet=False) as client:
            client.send(m.Hello((1,)))
            assert client.receive().user == name


def test_a_steward_cannot_crowd_out_the_owner(clinic, grace):
    with contextlib.ExitStack() as stack:
        for _ in range(32):
            stack.enter_context(raw_client(at_owner(grace[1])))
        with pytest.raises(InvalidStatus, match="503"):
            stack.enter_context(raw_client(at_owner(grace[1])))
        with owner_calls(clinic.link) as ask:
            assert ask(om.ListUsers())


def test_a_role_changes_only_by_revoking(clinic, ada, grace):
    with pytest.raises(CommandFailed, match=r"is invited as a user.*revoke them first"):
        clinic.run("invite", ada.name.upper(), "--steward")
    request = ada.datasets["ward"].data.mean().request("why")  # Her link still works.
    with owner_calls(clinic.link) as ask:
        with pytest.raises(sy.StateError, match="is invited as a steward"):
            ask(om.Invite(grace[0], False))
        with pytest.raises(sy.StateError, match="invited already"):
            ask(om.Invite(grace[0].lower(), True, replace=False))
    clinic.run("revoke", ada.name)
    clinic.run("invite", ada.name, "--steward")
    assert clinic.show(request)["status"] == "denied"  # So she cannot approve it.
    assert [line.split()[1] for line in clinic.run("users").splitlines() if line.split()[0] == ada.name] == ["steward"]


@pytest.mark.parametrize("terminal", [False, True])
def test_the_command_prints_the_link_and_tells_of_the_console(clinic, grace, capsys, monkeypatch, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    assert main(["invite", grace[0], "--state", str(clinic.state)]) == 0
    out, err = capsys.readouterr()
    link = Link.parse(out)
    assert out == f"ws://{link.address}/?token={link.token}\n"
    assert f"http://{link.address}/console/{f'#token={link.token}' * terminal}" in err.splitlines()
    assert "is a steward" in err


def test_a_node_that_asks_for_no_token_knows_its_stewards(tmp_path):
    with site(tmp_path / "state", "--no-auth") as node, steward_of(node) as (name, link):
        with pytest.raises(sy.AuthenticationError, match="steward"):
            sy.connect(link)
        with raw_client(at_owner(link)) as client:
            node.run("revoke", name)
            with pytest.raises(ConnectionClosed):
                client.receive()


def test_behind_a_hub_a_steward_comes_to_the_node_itself(tmp_path, capsys):
    with running_hub(tmp_path / "hub") as hub:
        with pytest.raises(CommandFailed, match="no stewards"):
            hub.run("invite", "grace", "--steward")
        with site(tmp_path / "state", "--hub", hub.invite("clinic").url()) as node:
            through_hub = Link.parse(node.run("invite", "ada"))
            assert main(["invite", "grace", "--steward", "--state", str(node.state)]) == 0
            link, told = capsys.readouterr()
            with owner_calls(link) as ask:
                assert len(ask(om.ListUsers())) == 2
            assert f"://{Link.parse(link).address}/console/\n" in told
            assert get(link, "/console/")[0] == 200
            eventually(lambda: main(["doctor", through_hub.url()]) == 0)
            for path in ("/", "/owner"):
                with pytest.raises(sy.AuthenticationError, match="steward's link"):
                    dial.dial_for(through_hub._replace(token=token_of(link), path=path), ["syftnode.v1.msgpack"], 10)
