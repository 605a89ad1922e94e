"""The owner's questions do what the owner's commands do."""

import contextlib
import re
import sqlite3
import time

import pytest
import torch
from torch import nn

import syftnode as sy
from syftnode.node.state import StateFolder
from syftnode.protocol import messages as m
from tests.js import tools
from tests.node.console.clients import MANUAL, at_owner, owner_calls, train
from tests.owner_questions import om
from tests.support import approving, eventually, raw_client


@pytest.fixture
def ask(clinic):
    with owner_calls(clinic.link) as function:
        yield function


def trail(clinic, request):
    log = clinic.run("audit", "--json")
    return [(entry["actor"], entry["action"]) for entry in log if entry["details"].get("request") == request.id]


def test_a_request_is_shown_previewed_approved_and_logged_as_by_the_commands(clinic, ada, ask):
    first, second = (ada.datasets["ward"].data[:3, 0].request("three rows") for _ in range(2))
    shown, printed = ask(om.ShowRequest(first.id)), clinic.run("requests", "show", first.id)
    assert dict(shown["sections"])["WARNING"]
    assert all(line in printed for _, lines in shown["sections"] for line in lines)
    assert shown["program"] == clinic.show(first)["program"]
    (row,) = ask(om.ListFiled(("pending",), 1))
    assert (row["id"], row["kind"], row["datasets"], row["warnings"]) == (second.id, "result", ["ward"], 2)

    assert ask(om.PreviewRequest(first.id)) == {
        "text": "\n".join(clinic.show(second, "--preview")["preview"]),
        "whole": True,
    }
    ask(om.Approve(first.id, shown["digest"]))
    assert torch.equal(first.result(60), clinic.data[:3, 0])
    clinic.approve(second)
    assert trail(clinic, first) == trail(clinic, second)


def test_an_approval_is_for_the_program_that_was_shown(ada, ask):
    data = ada.datasets["ward"].data
    harmless, greedy = data.mean().request("a mean"), (data + 0).request("a mean")
    with pytest.raises(sy.StateError, match="no longer as you were shown it"):
        ask(om.Approve(greedy.id, ask(om.ShowRequest(harmless.id))["digest"]))
    assert greedy.status == "pending"

    digest = ask(om.ShowRequest(harmless.id))["digest"]
    harmless.withdraw()
    with pytest.raises(sy.StateError, match="is withdrawn"):
        ask(om.Approve(harmless.id, digest))
    with pytest.raises(sy.LimitError, match="4,000 characters"):
        ask(om.Deny(greedy.id, "x" * 4001))
    with pytest.raises(sy.ObjectNotFoundError):
        ask(om.ShowRequest("none"))


def test_the_whole_of_an_abridged_program(clinic, ada, ask):
    total = ada.datasets["ward"].data.mean()
    for _ in range(250):
        total = total + 1
    request = total.request("long")
    assert ask(om.ShowRequest(request.id))["abridged"]
    whole = ask(om.PrintProgram(request.id))
    assert (whole["text"].count("add.Tensor"), whole["whole"]) == (250, True)


def test_a_wait_ends_with_a_change_and_holds_up_nothing(clinic):
    with raw_client(at_owner(clinic.link)) as client:
        seen = client.call(om.AwaitChange(None)).value
        client.send(m.Call("wait", om.AwaitChange(seen)))
        time.sleep(0.4)
        assert client.call(om.GetSummary()).request == 0
        clinic.run("data", "set", "ward", "--epsilon", "3")
        assert client.receive() == m.Reply("wait", seen + 1)


def test_a_locked_state_folder_does_not_stop_the_event_loop(clinic):
    with (
        raw_client(at_owner(clinic.link)) as client,
        contextlib.closing(sqlite3.connect(clinic.state / "node.db")) as db,
    ):
        db.execute("BEGIN EXCLUSIVE")
        questions = [om.ListUsers(), om.AwaitChange(None), om.PreviewRequest("none"), om.CheckAudit()]
        for number, question in enumerate(questions, 1):
            client.send(m.Call(number, question))
        assert client.call(None) == m.Reply(0, None)
        db.rollback()
        assert sorted(client.receive().request for _ in questions) == [1, 2, 3, 4]


def test_inviting_and_revoking(clinic, ask):
    with pytest.raises(sy.StateError, match="reserved"):
        ask(om.Invite("Owner"))
    with sy.connect(ask(om.Invite("cai"))) as cai:
        request = cai.datasets["ward"].data.mean().request("why")
        assert ask(om.ListUsers()) == clinic.run("users", "--json")
        ask(om.Revoke("cai"))
        assert clinic.show(request)["status"] == "denied"
        eventually(lambda: "cai" not in [each["user"] for each in ask(om.GetActivity())["connections"]])


def test_activity_has_a_workers_own_memory(ada, ask):
    def hers(part):
        (row,) = (each for each in ask(om.GetActivity())[part] if each["user"] == ada.name)
        return row

    held = torch.ones(1).send(ada).repeat(25_000_000)
    assert held[-1].item() == 1
    assert 100e6 < hers("workers")["memory"] < 200e6
    assert [hers("connections")[fact] for fact in ("address", "codec", "on_lease")] == ["127.0.0.1", "msgpack", False]


def test_text_that_is_not_unicode_does_not_hide_a_list(clinic, ask):
    clinic.run("data", "add", "odd", clinic.table, "--target", "label", "--description", "caf\udce9")
    assert [each["description"] for each in ask(om.ListHosted()) if each["name"] == "odd"] == ["caf\\udce9"]
    clinic.run("data", "remove", "odd")


def test_the_manuals_javascript(clinic, ada):
    ada.datasets["ward"].data.mean().request("a mean")
    (script,) = re.findall(r"```js\n(.*?)```", MANUAL, re.DOTALL)
    tools.client()
    printed = tools.run("node", "--input-type=module", input=f"const link = {clinic.link!r};\n{script}".encode())
    assert printed.decode() == f'{ada.name} "a mean"\n'


def curve_of(ask, user):
    return next(job for job in ask(om.ListCurves(5)) if job["user"] == user.name)


def test_curves_have_what_plain_torch_computes_and_cost_the_requester_nothing(clinic, ada, ask):
    model, local = nn.Linear(5, 2), nn.Linear(5, 2)
    local.load_state_dict(model.state_dict())
    expected = []
    for _ in range(3):
        loss = nn.functional.cross_entropy(local(clinic.data), clinic.targets)
        steps = [0.5 * gradient for gradient in torch.autograd.grad(loss, [*local.parameters()])]
        for parameter, step in zip(local.parameters(), steps, strict=True):
            parameter.data -= step
        expected.append(pytest.approx((loss.item(), torch.cat([step.flatten() for step in steps]).norm().item()), 1e-4))

    with approving([clinic]):
        train(model, ada, "ward", 3)
        job = curve_of(ask, ada)
        assert [(point["loss"], point["change"]) for point in job["points"]] == expected
        assert (job["rounds"], job["rounds_used"], job["trains"], job["epsilon"]) == (3, 3, True, None)
        sy.evaluate(model, [ada], "ward")
    (scores,) = curve_of(ask, ada)["points"]
    assert scores["accuracy"] == pytest.approx((local(clinic.data).argmax(1) == clinic.targets).float().mean().item())

    state = StateFolder(clinic.state)
    used = state.rows("SELECT total(size) FROM disk_use")[0][0]
    with state.transaction() as db:
        db.execute("DELETE FROM rounds WHERE job = ?", (job["id"],))
    assert state.rows("SELECT total(size) FROM disk_use")[0][0] == used


def test_a_round_stands_although_its_measures_cannot_be_stored(clinic, ada):
    state = StateFolder(clinic.state)
    with state.transaction() as db:
        db.execute("CREATE TRIGGER full BEFORE INSERT ON rounds BEGIN SELECT RAISE(ABORT, 'disk full'); END")
    try:
        with approving([clinic]):
            assert len(train(nn.Linear(5, 2), ada, "ward", 2).rounds) == 2
    finally:
        with state.transaction() as db:
            db.execute("DROP TRIGGER full")


@pytest.mark.slow
def test_a_private_jobs_curve_has_no_loss(clinic, ada, ask):
    train(nn.Linear(5, 2), ada, "ward", 2, dp=sy.DP(epsilon=1, delta=1e-5, clip=0.1))
    job = curve_of(ask, ada)
    assert [(point["loss"], point["change"] > 0) for point in job["points"]] == [(None, True)] * 2
    assert job["epsilon"] == pytest.approx(1, abs=0.02)
