"""Who gets to the owner's endpoint, and what the console's files are served with."""

import json
import sys
import types
import typing

import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import syftnode as sy
from syftnode.node.console import handlers
from syftnode.node.state import StateFolder, users
from syftnode.protocol import messages as m
from syftnode.protocol.url import Link, Via
from tests.node.console.clients import at_owner, get, owner_calls, token_of
from tests.owner_questions import om
from tests.support import CommandFailed, cli, raw_client


def blank(annotation):
    """A value of that type."""
    if isinstance(annotation, types.UnionType):
        return blank(typing.get_args(annotation)[0])
    kind = typing.get_origin(annotation) or annotation
    if not hasattr(kind, "_fields"):
        return kind()
    hints = typing.get_type_hints(kind)
    return kind(*(blank(hints[name]) for name in kind._fields if name not in kind._field_defaults))


def every_question():
    questions = [blank(kind) for kind in handlers._HANDLERS]
    assert {sy.serde.simplify(question)[0] for question in questions} == om.CODES
    return questions


def answerable(request, digest, user):
    return [
        *(kind() for kind in (om.GetSummary, om.ListHosted, om.ListUsers, om.ListPeers, om.GetActivity, om.CheckAudit)),
        *(kind(request) for kind in (om.ShowRequest, om.PreviewRequest, om.PrintProgram)),
        om.AwaitChange(None),
        om.ListFiled((), 10),
        om.ListStudies(10),
        om.ListCurves(10),
        om.SearchAudit("", None, 10),
        om.Approve(request, digest),
        om.NarrowStudy(request, analyses=("cox",)),
        om.Deny(request, None),
        om.Invite("mallory"),
        om.Revoke(user),
    ]


def refusal(link, **options):
    with pytest.raises(InvalidStatus) as caught, raw_client(at_owner(link), **options):
        pass
    status = caught.value.response.status_code
    return 401 if status == 429 else status  # which it becomes after many failures, other tests' included


def with_token(link, token):
    return Link.parse(link)._replace(token=token).url()


def check_none_is_answered(link, questions):
    with raw_client(link) as client:
        assert [getattr(client.call(question), "code", None) for question in questions] == ["protocol"] * len(questions)


def test_every_call_under_every_role(clinic, ada):
    request = ada.datasets["ward"].data.mean().request("why")
    with owner_calls(clinic.link) as ask:
        questions = answerable(request.id, ask(om.ShowRequest(request.id))["digest"], ada.name)
    user, peer, revoked = (clinic.run("invite", name) for name in ("bea", "university", "gone"))
    clinic.run("revoke", "gone")
    log = clinic.run("audit", "--json")

    links = [user, peer, revoked, *(with_token(user, token) for token in (None, "0" * 64, "é"))]
    assert [refusal(link) for link in links] == [403, 403, 401, 401, 401, 401]
    assert refusal(peer, subprotocols=None) == 403  # as a peer dials
    for link in (user, peer, clinic.link):  # No worker takes them, not even the owner's own.
        check_none_is_answered(link, questions + every_question())
    assert clinic.run("audit", "--json") == log

    second = ada.datasets["ward"].data.sum().request("why")
    others = {om.Deny: second.id, om.NarrowStudy: sy.Study(ada, "Why", datasets=["ward"]).id}
    with owner_calls(clinic.link) as ask:
        for question in questions:
            ask(question._replace(request=others[type(question)]) if type(question) in others else question)
    done = [entry["action"] for entry in clinic.run("audit", "--json")[len(log) :] if entry["actor"] == "owner"]
    assert {"preview request", "approve request", "narrow study", "deny request", "invite", "revoke"} == set(done)
    for name in ("bea", "university", "mallory"):
        clinic.run("revoke", name)


def test_a_steward_may_only_read_and_decide(clinic):
    reading = "Get", "List", "Show", "Print", "Search", "Check", "Await", "Export", "Read"
    deciding = om.PreviewRequest, om.Approve, om.ApproveMany, om.Deny, om.DenyMany, om.NarrowStudy
    with owner_calls(clinic.run("invite", "Grace", "--steward")) as ask:
        for question in every_question():
            if not (type(question).__name__.startswith(reading) or isinstance(question, deciding)):
                with pytest.raises(sy.GetNotPermittedError, match="only the node's owner"):
                    ask(question)
    clinic.run("revoke", "Grace")


def test_a_guest_is_not_the_owner(open_house):
    link, console = open_house
    assert [refusal(with_token(link, token)) for token in (None, "0" * 64)] == [403, 403]
    assert get(link, "/metrics")[0] == 403
    check_none_is_answered(link, every_question())
    with owner_calls(with_token(link, console.partition("#token=")[2])) as ask:
        assert ask(om.ListUsers()) == []


def test_of_web_pages_only_the_nodes_own_may_act_for_the_owner(clinic):
    with raw_client(clinic.link, origin="https://lab.example"):
        pass
    assert [refusal(clinic.link, origin=origin) for origin in ("https://lab.example", "null")] == [403, 403]
    with owner_calls(clinic.link, origin=f"http://{Link.parse(clinic.link).address}") as ask:
        assert ask(om.GetSummary())["version"] == sy.__version__


def test_bad_frames_get_failures_and_load_no_torch(clinic):
    tensor = (14, ("float32", (1,), bytes(4)))
    trees = [tensor, (93, (1, tensor)), (93, (tensor,)), (93, (1, (203, (tensor,)))), (93, (1, (203, ()))), (92, ()), 7]
    with raw_client(at_owner(clinic.link)) as client:
        for frame in (b"\xc1", *map(sy.serde.find_codec("msgpack").encode, trees)):
            client.send(frame)
            assert client.receive().code == "protocol"
        client.send(m.Call(1, om.Invite("x" * 1_100_000)))
        assert client.receive().code == "limit"
        assert client.call(None) == m.Reply(0, None)
    if sys.platform == "linux":
        assert not any("libtorch" in region.path for region in psutil.Process(clinic.process.pid).memory_maps())


@pytest.mark.parametrize(("first", "code"), [(m.Call(0, om.ListUsers()), "protocol"), (m.Hello((99,)), "version")])
def test_a_bad_greeting_ends_the_connection(clinic, first, code):
    with raw_client(at_owner(clinic.link), greet=False) as client:
        client.send(first)
        assert client.receive().code == code
        with pytest.raises(ConnectionClosed):
            client.receive()


def test_json_pings_and_credit(clinic):
    with connect(at_owner(clinic.link), subprotocols=["syftnode.v1.json"], proxy=None) as socket:

        def exchange(frame):
            socket.send(frame)
            return json.loads(socket.recv(30))

        assert exchange("[90,[[1]]]")[1][1:3] == ["clinic", "owner"]
        assert exchange("[239,[]]") == [239, []]
        padded = "[93,[5]]".ljust(60_000)
        assert [exchange(padded) for _ in range(17)] == [[94, [5]]] * 17
        assert exchange(padded) == [97, [18 * 60_000]]  # The Ping uses no credit.


def test_calls_under_way_are_limited(clinic):
    with raw_client(at_owner(clinic.link)) as client:
        waiting = om.AwaitChange(client.call(om.AwaitChange(None)).value)
        for number in range(65):
            client.send(m.Call(number, waiting))
        assert client.receive()[:2] == (64, "limit")


def test_the_files_come_with_a_strict_policy(clinic):
    for name, kind in {"": "text/html", "console.js": "text/javascript", "console.css": "text/css"}.items():
        status, headers, body = get(clinic.link, f"/console/{name}")
        assert (status, headers.get_content_type(), headers["X-Content-Type-Options"]) == (200, kind, "nosniff")
        policy = dict(rule.split(" ", 1) for rule in headers["Content-Security-Policy"].split("; "))
        assert set(policy.values()) == {"'none'", "'self'", "'script'"}
        assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
        assert len(body) > 100
        assert token_of(clinic.link) not in body
    assert get(clinic.link, "/console")[1]["Location"] == "console/"
    assert [get(clinic.link, f"/console/{name}")[0] for name in ("x", "../files.py", "%2e%2e/files.py")] == [404] * 3
    assert get(clinic.link, "/console/", Host="rebound.example")[0] == 403


EVERYWHERE = Link(True, "0.0.0.0", 1, pin="p")


@pytest.mark.parametrize(
    ("link", "bound", "address"),
    [
        (Link(False, "localhost", 1), Link(False, "127.0.0.1", 1), "http://localhost:1"),
        (Link(True, "node.example", 1), EVERYWHERE, "https://node.example:1"),
        (Link(True, "node.example", 1, pin="p"), EVERYWHERE, "https://127.0.0.1:1"),
        (Link(True, "proxy.example", 443, path="/a/"), Link(False, "::1", 1), "https://proxy.example:443/a"),
        (Link(True, "hub.example", 2, pin="p", via=Via(True, None, "/to/x")), Link(False, "::1", 1), "http://[::1]:1"),
    ],
    ids=["loopback", "certificate", "pinned", "proxy", "hub"],
)
def test_the_address_crosses_the_network_only_if_a_browser_can_verify_the_node(tmp_path, link, bound, address):
    state = StateFolder(tmp_path / "state", create=True)
    state.set("link", link.url())
    state.set("bound", bound.url())
    assert cli("link", "--console", "--state", state.path) == f"{address}/console/#token={users.owner_token(state)}"


def test_the_owners_token_is_replaced_only_while_the_node_is_stopped(clinic, tmp_path):
    with pytest.raises(CommandFailed, match="stop it first"):
        clinic.run("revoke", "owner")
    state = StateFolder(tmp_path / "state", create=True)
    old = users.owner_token(state)
    cli("revoke", "owner", "--state", state.path)
    assert [users.Keyring(state).user(token) for token in (old, users.owner_token(state))] == [None, users.OWNER]
