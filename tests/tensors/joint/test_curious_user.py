"""A user who writes joint programs by hand, and calls the nodes' own endpoint, gets nothing without every approval."""

import contextlib
import secrets
import time

import numpy as np
import pytest
import torch

import syftnode as sy
from syftnode.crypto.sharing.steps import Operand, Step
from syftnode.node.peers.calls import OutgoingCall
from syftnode.node.peers.rendezvous import JointOpening
from syftnode.node.signing import Signer
from syftnode.node.state import StateFolder
from syftnode.node.state.peers import Peer
from syftnode.protocol import messages as m
from syftnode.protocol.url import Link
from syftnode.tensors.joint import terms as terms_module
from syftnode.tensors.joint.messages import FileJoint, GetJointShare, GetNodeKey
from syftnode.tensors.joint.terms import JointTerms, as_bytes
from tests.tensors.joint.owners import approve, shared_pair

FORM = as_bytes((torch.tensor(0), [True]))


def whole(number, shape=(1,), offset=0):
    return Operand(number, shape, (1,), offset)


def steps(*rows):
    return tuple(Step(name, args, inputs, position) for position, (name, args, inputs) in enumerate(rows))


INPUTS = (("input", (0, (1,), 100), ()), ("input", (1, (1,), 100), ()))


def combined(factor):
    return steps(
        *INPUTS, ("combine", ((1, factor), np.zeros((), np.int64)), (whole(0), whole(1))), ("open", (), (whole(2),))
    )


@pytest.fixture
def terms(nodes):
    keys = tuple(node.channel.ask(GetNodeKey()).hex() for node in nodes)
    return JointTerms(secrets.token_bytes(16), keys, combined(1), (("sum", 3),))


def file(node, terms, /, prepare=lambda x: x.long().flatten(), **fields):
    own = [prepare(node.datasets["x"].data)] if "x" in node.datasets else []
    message = FileJoint("by hand", terms.write(), FORM, tuple(m.Ref(each.id_at_location) for each in own))
    return node.channel.ask(message._replace(**fields))


def test_shares_are_released_only_after_every_approval_and_are_fresh_each_time(owners, nodes, terms):
    released = []
    for nonce in (b"1", b"2"):
        (request_id,) = {file(node, terms._replace(nonce=terms.nonce + nonce)).id for node in nodes}
        request = approve(sy.JointRequest(request_id, *nodes), *owners[:2])
        for message in (GetJointShare(request_id), m.GetResult(request_id), m.JobStep(request_id, "round", None)):
            with pytest.raises(sy.SyftError):
                nodes[0].channel.ask(message)
        assert approve(request, owners[2]).result(60).tolist() == [5]
        first, second, dealer = (node.channel.ask(GetJointShare(request_id))[3] for node in nodes)
        assert dealer == []
        released += [first[0].item(), second[0].item()]
    assert len(set(released)) == 4
    assert min(map(abs, released)) > 2**32


def test_two_nodes_cannot_be_given_different_programs(owners, nodes, terms):
    other = terms._replace(steps=combined(0))
    requests = [sy.JointRequest(file(node, other if node.id == "bob" else terms).id, node) for node in nodes]
    assert requests[0].id == requests[2].id != requests[1].id
    for request, owner in zip(requests, owners, strict=True):
        approve(request, owner)
    time.sleep(1)
    assert [request.status for request in requests] == ["approved"] * 3
    for request in requests:
        request.withdraw()


def test_one_program_is_not_filed_twice_with_other_inputs(nodes, terms):
    sy.JointRequest(file(nodes[0], terms).id, nodes[0]).withdraw()
    with pytest.raises(sy.SharingError, match="filed here before"):
        file(nodes[0], terms, lambda x: 2 * x.long().flatten())


def test_a_user_cannot_be_a_member_or_pose_as_one(owners, nodes, terms, tmp_path):
    own_key = Signer(StateFolder(tmp_path / "state", create=True))
    with pytest.raises(sy.SharingError, match=r"the dealer .* is not a peer"):
        file(nodes[0], terms._replace(members=(*terms.members[:2], own_key.public.hex())))

    request = approve(sy.JointRequest(file(nodes[0], terms).id, nodes[0]), owners[0])
    program, link = owners[0].show(request)["joint"]["hash"], Link.parse(owners[0].run("invite", "eve"))

    def call(claimed, program=program):
        opening = JointOpening(program, "link")
        with contextlib.closing(OutgoingCall(Peer("a", link.pin, terms.members[0], link), opening.path)) as outgoing:
            outgoing.sign(opening, own_key)
            opening.signer = claimed
            return outgoing.open(opening).said

    assert call(own_key.public.hex()) == "unknown"
    for claimed in (terms.members[1], "not a key", None):
        with pytest.raises(sy.AuthenticationError):
            call(claimed)
    with pytest.raises(sy.ProtocolError, match="hash"):
        call(own_key.public.hex(), "\ud800")
    request.withdraw()


def test_an_argument_without_elements_is_shown_by_its_shape(owners, nodes, terms):
    empty = ("constant", (np.zeros((2, 0), np.int64),), ())
    state = file(nodes[0], terms._replace(steps=steps(*INPUTS, empty, ("open", (), (whole(0),)))))
    assert "s2 = constant(the requester's int64[2, 0])  # [2, 0]" in owners[0].show(state)["program"]
    sy.JointRequest(state.id, nodes[0]).withdraw()


def test_a_users_workers_hold_nothing_of_a_recorded_computation(nodes):
    a, b = shared_pair(nodes, "x")
    before = [node.objects_count() for node in nodes]
    product = (a * b).relu()
    assert [node.objects_count() for node in nodes] == before
    assert product.shape == (1, 1)


BAD_TERMS = {
    "a share that is not fresh": ({"outputs": (("raw", 0),)}, "freshly randomised"),
    "an output that is no step": ({"outputs": (("none", 9),)}, "freshly randomised"),
    "an unknown step": ({"steps": steps(*INPUTS, ("reveal", (), (whole(0),)))}, "no step called"),
    "a view past its share": ({"steps": steps(*INPUTS, ("open", (), (whole(0, offset=1),)))}, "past the end"),
    "a step that reads ahead": ({"steps": steps(("open", (), (whole(0),)))}, "before it is made"),
    "an input of another shape": ({"steps": steps(("input", (0, (2,), 9), ()))}, "of its shape"),
    "an input that no step takes": ({"steps": steps(INPUTS[1], ("open", (), (whole(0),)))}, "more inputs"),
    "a hidden input with no share": ({"steps": steps(("hidden", ((1,),), ()))}, "not given a share"),
    "one party": ({"members": ("a" * 64, "b" * 64)}, "two or more"),
    "a member that is no key": ({"members": ("alice", "bob", "carol")}, "two or more"),
}


@pytest.mark.parametrize(("changes", "complaint"), BAD_TERMS.values(), ids=BAD_TERMS)
def test_the_review_refuses(nodes, terms, changes, complaint):
    with pytest.raises(sy.ProtocolError, match=complaint):
        file(nodes[0], terms._replace(**changes))


def test_other_releases_and_garbage_are_refused(nodes, terms, monkeypatch):
    for garbage in (torch.ones(9, dtype=torch.uint8), as_bytes((1, 2)), torch.ones(2), None):
        with pytest.raises(sy.ProtocolError):
            file(nodes[0], terms, terms=garbage)
    with pytest.raises(sy.ProtocolError, match="neither a party"):
        file(nodes[2], terms._replace(members=(*terms.members[:2], "c" * 64)))
    pointer = nodes[0].datasets["x"].data.long()
    with pytest.raises(sy.GetNotPermittedError):
        file(nodes[0], terms, shares=(m.Ref(pointer.id_at_location),))
    monkeypatch.setattr(terms_module, "FORMAT_VERSION", 2)
    with pytest.raises(sy.VersionError):
        file(nodes[0], terms)
