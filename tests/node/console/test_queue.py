"""Searching the requests, and deciding several at once, at the owner's endpoint."""

import contextlib
import json

import pytest
import torch

import syftnode as sy
from syftnode.node.approvals import decisions
from syftnode.node.console import handlers, listings
from syftnode.node.console.questions import queue
from syftnode.node.state import StateFolder, jobs
from syftnode.node.state.users import User
from tests.node.console.clients import owner_calls, pause
from tests.node.console.crowd import copies, numbered
from tests.owner_questions import om

GRAVE = json.dumps([{"gravity": "grave", "text": "It is about one person."}])


@pytest.fixture
def ask(clinic):
    with owner_calls(clinic.link) as function:
        yield function


@pytest.fixture
def state(clinic):
    with contextlib.closing(StateFolder(clinic.state)) as folder:
        yield folder


def as_shown(ask, ids):
    return tuple((each, ask(om.ShowRequest(each))["digest"]) for each in ids)


def statuses(ask, ids):
    found = {row["id"]: row["status"] for row in ask(om.ListFiled((), 2000, ids=tuple(ids)))}
    return [found[each] for each in ids]


def test_a_search_finds_every_word_in_any_case_and_script(clinic, ada, ask):
    reasons = [
        "ΟΔΟΣ Straße",
        "İSTANBUL \u0131l\u0131k",
        "100% of it's",
        'a_b "c"',
        "axb 1000",
        "प्रिया 研究",
        "x" * 300 + " late",
    ]
    request = ada.datasets["ward"].data.mean().request("cafe\u0301 Привет")
    ids = copies(clinic, request.id, [{"reason": reason} for reason in reasons])

    def found(words):
        return [row["id"] for row in ask(om.ListFiled(("pending",), 50, words=words))]

    for words, at in {
        "οδοσ STRASSE": 0,
        "istanbul ILIK": 1,
        "%": 2,
        "'": 2,
        "a_b": 3,
        '"': 3,
        f"研 प्रिया {ada.name.upper()} WARD": 5,
        "late": 6,
        ids[4].upper(): 4,
    }.items():
        assert found(words) == [ids[at]], words
    assert found("CAFÉ пРИВЕТ") == [request.id]
    assert found("late istanbul") == found("' OR 1=1 --") == found("\\") == []
    assert found("  ") == [*reversed(ids), request.id]
    with pytest.raises(sy.LimitError, match="200 characters"):
        found("x" * 201)


def test_filters_are_exact_and_come_before_the_limit(clinic, ada, ask):
    request = ada.datasets["ward"].data.mean().request("hers")
    held, longer, _ = copies(
        clinic, request.id, [{"held": '["Why."]'}, {"user_name": f"{ada.name}m"}, {"user_name": "x"}]
    )

    def found(limit=50, **filters):
        return [row["id"] for row in ask(om.ListFiled(("pending",), limit, **filters))]

    assert found(user=ada.name.upper()) == [held, request.id]
    assert found(1, user=f"{ada.name}m", dataset="ward", kind="result") == [longer]
    assert found(1, held=True) == [held]
    assert found(user=ada.name, held=False) == [request.id]
    assert found(dataset="war") == found(kind="training") == []


def test_a_study_is_found_as_it_is_now(registry, bea):
    study = sy.Study(bea, "Überleben", datasets=["trial", "odd"])
    with owner_calls(registry.link) as ask:
        assert [row["id"] for row in ask(om.ListStudies(5, "ÜBER", dataset="odd"))] == [study.id]
        ask(om.NarrowStudy(study.id, datasets=("odd",)))
        assert ask(om.ListStudies(5, "ÜBER", dataset="odd")) == []
        ask(om.ApproveMany(as_shown(ask, [study.id])))
        amendment = study.amend(members=["bob"])
        assert [row["id"] for row in ask(om.ListFiled((), 5, user=bea.name, kind="amendment"))] == [amendment.id]
        pause(registry, study)
        for question in (om.ApproveMany(as_shown(ask, [study.id])), om.DenyMany((study.id,), None)):
            with pytest.raises(sy.StateError, match="is a paused study"):
                ask(question)
        assert study.status == "paused"


def test_a_rows_warnings_are_those_of_its_page(clinic, ada, ask, state):
    (request_id,) = numbered(clinic, ada, 1)

    def check(count, gravity):
        (row,) = ask(om.ListFiled((), 1, ids=(request_id,)))
        assert (row["warnings"], row["gravity"]) == (count, gravity)
        assert len(clinic.run("requests", "show", request_id, "--json")["warnings"]) == count

    check(0, None)
    clinic.run("data", "set", "ward", "--require", "dp")
    try:
        check(1, "serious")
    finally:
        clinic.run("data", "set", "ward", "--lift", "dp")
    jobs.change(state, request_id, "node", "measure", measured=GRAVE)
    check(1, "grave")
    decisions.hold(state, request_id, ["It is about one person.", "Another reason."])
    check(2, "grave")


def test_a_list_reads_each_review_once(clinic, ada, state):
    numbered(clinic, ada, 3)
    search, statements = listings.Search("task"), []
    first = listings.filed(state, ["pending"], 10, None, search, ())
    with state.transaction() as db:
        db.set_trace_callback(statements.append)
    assert listings.filed(state, ["pending"], 10, None, search, ()) == first
    assert len(first) == 3
    assert statements
    assert not [each for each in statements if "review" in each or "* FROM requests" in each]


def test_several_are_decided_and_logged_under_the_stewards_name(clinic, ada, ask, state):
    requests = [ada.datasets["ward"].data[:, at].mean().request("a mean") for at in range(4)]
    ids = [each.id for each in requests]
    caller = handlers.Caller(handlers.Backend(state, None, None, None), User(99, "sam"))
    queue.approve_many(caller, om.ApproveMany(as_shown(ask, ids[:2])))
    queue.deny_many(caller, om.DenyMany(tuple(ids[2:]), "not now"))
    for at in range(2):
        assert torch.equal(requests[at].result(60), clinic.data[:, at].mean())
        with pytest.raises(sy.RequestDeniedError, match="not now"):
            requests[2 + at].result(60)
    logged = [
        (each["action"], each["details"]["request"]) for each in clinic.run("audit", "--json") if each["actor"] == "sam"
    ]
    assert logged[-4:] == list(zip(["approve request"] * 2 + ["deny request"] * 2, ids, strict=True))


def test_requests_that_could_be_subtracted_are_not_approved_together(ada, ask):
    requests = [ada.datasets["ward"].data[:rows, 0].mean().request("a mean") for rows in (150, 151)]
    with pytest.raises(sy.StateError, match="could be subtracted"):
        ask(om.ApproveMany(as_shown(ask, [each.id for each in requests])))
    assert [each.status for each in requests] == ["pending", "pending"]


def test_all_are_approved_or_none(clinic, ada, ask, state):
    good, other, held, grave, gone = ids = numbered(clinic, ada, 5)
    decisions.hold(state, held, ["Why."])
    jobs.change(state, grave, "node", "measure", measured=GRAVE)
    shown = dict(as_shown(ask, ids))
    ask(om.Deny(gone, None))
    for request_id, digest, refusal in (
        (other, shown[good], "no longer as you were shown it"),
        (held, shown[held], "is held"),
        (grave, shown[grave], "has a grave warning"),
        (gone, shown[gone], "is denied"),
        (good, shown[good], "named twice"),
        ("none", "", "no request"),
    ):
        with pytest.raises(sy.SyftError, match=refusal):
            ask(om.ApproveMany(((good, shown[good]), (request_id, digest))))
    with pytest.raises(sy.LimitError, match="100 requests"):
        ask(om.ApproveMany(tuple((str(at), "") for at in range(101))))
    assert statuses(ask, ids) == ["pending"] * 4 + ["denied"]


def test_all_are_denied_or_none_and_no_allowed_job_is_stopped(clinic, ada, ask, state):
    first, held, allowed = numbered(clinic, ada, 3)
    decisions.hold(state, held, ["Why."])
    jobs.change(state, allowed, "owner", "approve request", status="abandoned")
    with pytest.raises(sy.StateError, match="is abandoned, so none was decided"):
        ask(om.DenyMany((first, allowed), None))
    with pytest.raises(sy.LimitError, match="4,000 characters"):
        ask(om.DenyMany((first, held), "x" * 4001))
    assert statuses(ask, [first, held, allowed]) == ["pending", "pending", "abandoned"]
    ask(om.DenyMany((first, held), None))
    assert statuses(ask, [first, held]) == ["denied"] * 2
