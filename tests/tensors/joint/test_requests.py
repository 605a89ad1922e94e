"""Computing on two owners' private data, between real nodes."""

import contextlib
import copy
import re
import time
from pathlib import Path

import pytest
import torch
from torch import nn

import syftnode as sy
from syftnode.protocol.url import Link
from tests.support import CommandFailed, approving, eventually, site
from tests.tensors.joint.owners import WARDS, approve, arguments, befriend, share, shared_pair, three_owners

ROWS, TARGETS = (torch.cat([ward[part] for ward in WARDS]) for part in (0, 1))


def total_of(nodes, name="x"):
    a, b = shared_pair(nodes, name)
    return a + b


def both_wards(nodes):
    targets = [share(node.datasets["ward"].targets.float(), nodes) for node in nodes[:2]]
    return torch.cat(shared_pair(nodes, "ward")), torch.cat(targets)


def test_two_and_three_open_as_five_only_when_both_agree(owners, nodes):
    total = total_of(nodes)
    for read in (total.get, total.child.get, total.child.shares, (total.child > 4).get):
        with pytest.raises(sy.GetNotPermittedError, match="request"):
            read()
    with pytest.raises(sy.SyftError):
        total.item()
    request = approve(total.request("the total"), owners[0], owners[2])
    with pytest.raises(sy.RequestTimeoutError, match="on 'bob' is still waiting for the owner"):
        request.result(0.6)
    assert request.statuses == {"alice": "approved", "bob": "pending", "carol": "approved"}
    assert approve(request, owners[1]).result(60).float_precision().tolist() == [[5]]
    with contextlib.ExitStack() as stack:
        later = [stack.enter_context(each.connect("ann again")) for each in owners[:2]]
        with pytest.raises(sy.ObjectNotFoundError):
            sy.JointRequest(request.id, *later).result(0)
    assert sy.JointRequest(request.id, nodes[1], nodes[0]).result(0).float_precision().tolist() == [[5]]
    with pytest.raises(sy.PlacementError, match="2 parties"):
        sy.JointRequest(request.id, nodes[0]).result(0)
    with pytest.raises(sy.GetNotPermittedError, match="JointRequest"):
        nodes[0].requests[request.id].result(0)
    request.withdraw()
    assert set(request.statuses.values()) == {"withdrawn"}


def test_the_manual(owners, nodes):
    (code,) = re.findall(r"```py\n(.*?)```", (Path(__file__).parents[3] / "docs/private.md").read_text(), re.DOTALL)
    names = {"torch": torch, **{node.id: node for node in nodes}}
    with approving(owners):
        exec(code, names)
    torch.testing.assert_close(names["means"], ROWS.mean(0), atol=1e-3, rtol=0)
    assert names["state"]["weight"].argmax() == 0  # The label is the first column's sign.


def test_each_owner_is_told_what_is_read_who_computes_and_what_opens(owners, nodes):
    alice, bob, _ = nodes
    a, b = (share(node.datasets["ward"].data[:, 1:], nodes) for node in (alice, bob))
    request = sy.request({"mean": torch.cat([a, b]).mean(0), "first": a[0]}, "two columns")
    first, _, dealer = (each.show(request) for each in owners)
    assert first["datasets"]["ward"]["columns"] == ["c1", "c2"]
    assert [(each["name"], each["shape"]) for each in first["outputs"]] == [("mean", [2]), ("first", [2])]
    assert (first["bytes"], dealer["bytes"], dealer["datasets"], dealer["warnings"]) == (32, 0, {}, [])
    assert first["joint"]["hash"] == dealer["joint"]["hash"]
    assert first["joint"]["opens"] == dealer["joint"]["opens"] == first["outputs"]
    assert first["warnings"] == [
        "The output 'first' appears to hold values of single records of ward, and not sums over many.",
        "No other owner's data goes into 'first', so sharing hides nothing there.",
    ]
    assert owners[1].show(request)["warnings"] == []
    shown = owners[0].run("requests", "show", request.id)
    for fact in ("this node", "your peer bob", "the dealer: your peer carol", "32 bytes in all", "columns: c1, c2"):
        assert fact in shown
    assert "private data of party" in shown
    with pytest.raises(CommandFailed, match="no preview"):
        owners[0].run("requests", "show", request.id, "--preview")
    request.withdraw()


def test_picking_records_out_of_pooled_rows_is_flagged(owners, nodes):
    rows, one_hot = torch.cat(shared_pair(nodes, "ward")), torch.eye(48)[3]
    for result, warning in (
        (one_hot @ rows, "An input of the requester's has an entry per pooled record, and can single one out."),
        (share(one_hot, nodes) @ rows, "can single one out"),
        (rows[3].sum(), "values of single records"),
        (rows[:2].sum(0), "sums over only 2 records"),
        (rows[:, 0], "a row per record|one per record"),
        (rows.mean(0), "^$"),
        (rows.t() @ rows, "^$"),
    ):
        request = result.request("r")
        assert re.search(warning, " ".join(owners[0].show(request)["warnings"]))
        request.withdraw()


def test_a_users_own_model_infers_and_trains_on_both_owners_rows(owners, nodes):
    plain = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 1))
    model = share(copy.deepcopy(plain), nodes)
    rows, targets = both_wards(nodes)
    score = model(rows).mean()
    expected = plain(ROWS).mean()
    for each, x, y in ((model, rows, targets), (plain, ROWS, TARGETS.float())):
        optimizer = torch.optim.SGD(each.parameters(), lr=0.2)
        for _ in range(3):
            optimizer.zero_grad()
            (each(x).squeeze(1) - y).square().mean().backward()
            optimizer.step()
    with pytest.raises(sy.GetNotPermittedError):
        model.get()
    scoring, training = score.request("the mean score"), model.request("the trained model")
    assert owners[0].show(training)["joint"]["hidden_inputs"] >= 4
    assert str(round(plain[2].bias.item(), 3)) not in str(owners[0].show(scoring))
    for request in (scoring, training):
        approve(request, *owners)
    torch.testing.assert_close(scoring.result(60).float_precision(), expected.detach(), atol=2e-3, rtol=0)
    trained = {name: value.float_precision() for name, value in training.result(60).items()}
    torch.testing.assert_close(trained, dict(plain.state_dict()), atol=5e-3, rtol=0)


def test_integers_plain_values_and_later_writes_keep_their_meaning(owners, nodes):
    alice, bob, carol = nodes
    targets = alice.datasets["ward"].targets.clone()
    a = targets.share(alice, bob, crypto_provider=carol)
    targets += 100
    b = bob.datasets["ward"].targets.share(bob, alice, crypto_provider=carol)
    weights = torch.arange(24)
    wanted = [(a * b).sum(), ((a + b) * weights).sum(), (a > b).sum() > 0, weights[:2].clone(), "label"]
    weights.zero_()
    x, y = (ward[1] for ward in WARDS)
    both, weighted, any_larger, untouched, label = approve(sy.request(wanted, "counts"), *owners).result(60)
    assert (both, weighted) == ((x * y).sum(), ((x + y) * torch.arange(24)).sum())
    assert (any_larger.dtype, any_larger.item(), untouched.tolist(), label) == (torch.bool, True, [0, 1], "label")


def test_data_comes_from_a_party_or_the_dealer_and_all_are_real_nodes(owners, nodes):
    alice, bob, carol = nodes
    with pytest.raises(sy.SharingError, match="needs a dealer"):
        alice.datasets["x"].data.fix_precision().share(alice, bob)
    a, _ = shared_pair((alice, bob, carol), "x")
    c, d = (share(node.datasets["x"].data, (alice, carol, bob)) for node in (alice, bob))
    with pytest.raises(sy.SharingError, match="share both among the same"):
        a + c
    assert approve((c * d).request("bob deals"), *owners).result(60).float_precision().item() == 6
    with owners[0].connect("ann too") as other, pytest.raises(sy.SharingError, match="a party or the dealer"):
        share(other.datasets["x"].data, nodes)
    with sy.VirtualWorker(id="mine") as mine, pytest.raises(sy.SharingError, match="peers"):
        alice.datasets["x"].data.fix_precision().share(alice, bob, crypto_provider=mine)


def test_a_rehearsal_on_the_users_own_values_is_answered_at_once(owners, nodes):
    before = len(owners[0].run("requests", "list", "--json"))
    request = (share(torch.tensor([2.0]), nodes) + share(torch.tensor([3.0]), nodes)).request("a rehearsal")
    assert (request.status, request.result().float_precision().item()) == ("done", 5)
    assert len(owners[0].run("requests", "list", "--json")) == before


def test_a_denial_anywhere_ends_it(owners, nodes):
    request = approve(total_of(nodes).request("the total"), owners[0])
    owners[2].run("requests", "deny", request.id, "--note", "not this week")
    assert "your peer carol denied it" in eventually(lambda: owners[0].show(request)["error"])
    with pytest.raises(sy.RequestDeniedError, match=r"owner of 'carol' denied .*not this week"):
        request.result(60)
    assert request.statuses == {"alice": "failed", "bob": "withdrawn", "carol": "denied"}


def test_a_withdrawal_anywhere_ends_it(owners, nodes):
    request = total_of(nodes).request("the total")
    nodes[1].requests[request.id].withdraw()
    approve(request, owners[0], owners[2])
    with pytest.raises(sy.RequestDeniedError, match="withdrawn from 'bob'"):
        request.result(60)


def test_an_overflow_fails_everywhere_and_only_owners_learn_why(owners, nodes):
    a, b = shared_pair(nodes, "large")
    failing = {"could overflow": a * b, "beyond the public bound": total_of(nodes, "vast")}
    failing["index"] = a + share((-nodes[1].datasets["x"].data).sqrt(), nodes)
    failing["singular"] = a + share(torch.linalg.inv(nodes[1].datasets["x"].data * 0).nan_to_num(0, 0, 0), nodes)
    seen = []
    for cause, tensor in failing.items():
        request = approve(tensor.request("too much"), *owners)
        with pytest.raises(sy.RequestFailedError) as failure:
            request.result(60)
        eventually(lambda: set(request.statuses.values()) == {"failed"})  # noqa: B023
        assert cause in owners[1].show(request)["error"]
        seen.append(str(failure.value).replace(request.id, ""))
    assert len(set(seen)) == 1
    assert owners[0].show(request)["error"].startswith("the joint program failed at party 2")


def test_waiting_for_other_owners_takes_no_job_slot(owners, nodes):
    waiting = [approve(total_of(nodes).request("the total"), *owners[::2]) for _ in range(3)]
    time.sleep(0.5)
    assert owners[0].approve(nodes[0].datasets["x"].data.sum().request("alone")) == 2
    for request in reversed(waiting):
        approve(request, owners[1])
    assert [request.result(90).float_precision().item() for request in waiting] == [5, 5, 5]


def test_every_member_must_be_a_peer_when_it_is_filed_and_when_it_runs(owners, nodes):
    filed = total_of(nodes).request("while they are peers")
    owners[1].run("peer", "remove", "carol")
    try:
        with pytest.raises(sy.SharingError, match=r"the dealer .* is not a peer of node 'bob'"):
            total_of(nodes).request("afterwards")
        for each in owners:
            assert [row["reason"] for row in each.run("requests", "list", "--json") if row["status"] == "pending"] == [
                "while they are peers"
            ]
        with pytest.raises(sy.RequestFailedError):
            approve(filed, *owners).result(60)
        assert "is not a peer" in owners[1].show(filed)["error"]
    finally:
        befriend(owners[1], owners[2])


@pytest.mark.parametrize("rule", ["dp", "secure"])
def test_an_owners_requirement_is_not_bypassed(owners, nodes, rule):
    filed = total_of(nodes).request("before the rule")
    owners[0].run("data", "set", "x", "--require", rule)
    try:
        with pytest.raises(sy.GetNotPermittedError, match="the owner of 'x' requires"):
            total_of(nodes).request("under the rule")
        with pytest.raises(sy.RequestFailedError):
            approve(filed, *owners).result(60)
    finally:
        owners[0].run("data", "set", "x", "--require", "nothing")


@pytest.mark.slow
def test_approvals_outlast_a_restart_and_the_requesters_connections(tmp_path):
    with three_owners(tmp_path) as (first, second, third), contextlib.ExitStack() as stack:
        links = [each.run("invite", "ann") for each in (first, second, third)]
        with contextlib.ExitStack() as connections:
            request = total_of([connections.enter_context(sy.connect(link)) for link in links]).request("the total")
        approve(request, first)
        first.process.kill()
        first.process.wait()
        approve(request, second, third)
        time.sleep(1)
        port = str(Link.parse(first.link).port)
        assert stack.enter_context(site(first.state, *arguments(tmp_path, "alice"), "--port", port)).link
        again = sy.JointRequest(request.id, *(stack.enter_context(sy.connect(link)) for link in links))
        assert again.result(60).float_precision().item() == 5


def test_a_column_with_gaps_is_shared_only_once_they_are_filled(owners, nodes, tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,\n2,5\n")
    owners[0].run("data", "add", "gaps", tmp_path / "t.csv")
    column = nodes[0].datasets["gaps"]["b"]
    with pytest.raises(sy.DatasetError, match="'b' of 'gaps' has missing values"):
        share(column, nodes).sum().request("why")
    request = approve(share(column.nan_to_num(1), nodes).sum().request("why"), *owners)
    assert request.result(60).float_precision().item() == 6
