"""A request's life, from filing to its result."""

import pytest
import torch

import syftnode as sy
from syftnode.protocol import limits
from tests.support import CommandFailed, eventually, site, write_table


def test_only_the_requester_gets_the_result_and_only_after_approval(hospital, ann, ward, capsys):
    request = ward.data.mean(0).request("column means")
    with pytest.raises(TimeoutError, match="waiting for the owner"):
        request.result(timeout=0.2)
    assert f"Request {request.id} on 'hospital' is waiting" in capsys.readouterr().err
    previewed = " ".join(hospital.show(request, "--preview")["preview"])
    assert str(hospital.data.mean(0)) in previewed
    assert request.status == "pending"

    assert hospital.approve(request).equal(hospital.data.mean(0))
    with hospital.connect("eve") as eve, sy.connect(hospital.link) as owner:
        for other in (eve, owner):
            assert request.id not in other.requests
            with pytest.raises(sy.ObjectNotFoundError):
                other.channel.ask(sy.serde.detail((109, (request.id,))))
    ward.location.close()  # Inviting her again replaces her link, which would cut this connection.
    with hospital.connect("ann") as later:
        assert later.requests[request.id].result().equal(hospital.data.mean(0))
    story = [each["action"] for each in hospital.run("audit", "--json") if each["details"].get("request") == request.id]
    assert story[:3] == ["file request", "preview request", "approve request"]
    assert story[3:] == ["start job", "finish job", "collect result", "collect again"]


def test_a_denial_and_a_withdrawal_are_final(hospital, ward):
    denied, withdrawn = ward.data.request("everything"), ward.data.sum().request("never mind")
    hospital.run("requests", "deny", denied.id, "--note", "ask for less")
    withdrawn.withdraw()
    for request, cause in ((denied, "ask for less"), (withdrawn, "withdrawn")):
        with pytest.raises(sy.RequestDeniedError, match=cause):
            request.result()
        with pytest.raises(CommandFailed, match="only a pending one"):
            hospital.run("requests", "approve", request.id)


@pytest.mark.parametrize(
    ("fault", "detail"),
    [
        (lambda x: x[0].index_select(0, (x[0, :1] * 0 + 777).long()), "index_select"),
        (lambda x: x.repeat(10**7, 1).sum(), "memory"),
        (lambda x: torch.div(x[0, 0].long() * 0 - 2**62 - 2**62, -1, rounding_mode="trunc"), "crashed"),
    ],
)
def test_a_failures_details_go_to_the_owner_alone(hospital, ann, ward, fault, detail):
    request = fault(ward.data).request("it will fail")
    with pytest.raises(sy.RequestFailedError, match="only the owner") as failure:
        hospital.approve(request)
    assert detail in hospital.show(request)["error"]
    assert detail not in f"{failure.value} {ann.requests[request.id].last_seen}"


def endless(dataset):
    return dataset.data[0, 0].expand(2**46).sum().request("for ever")


def test_the_owner_can_stop_a_running_job(hospital, ward):
    request = endless(ward)
    hospital.run("requests", "approve", request.id)
    eventually(lambda: request.status == "running" and len(hospital.workers()) == 2)
    files = set((hospital.state / "files").iterdir())
    ward.data.sum().request("brief").withdraw()
    assert set((hospital.state / "files").iterdir()) == files
    hospital.run("requests", "deny", request.id)
    eventually(lambda: len(hospital.workers()) == 1)
    assert request.status == "denied"


def test_a_job_has_a_time_limit_and_a_user_a_disk_quota(tmp_path):
    table = write_table(tmp_path / "t.csv", torch.randn(9, 2))
    with (
        site(tmp_path / "s", "--data", f"t={table}", "--job-seconds", "3", "--disk", "1M") as node,
        node.connect("a") as a,
    ):
        dataset = a.datasets["t"]
        request = endless(dataset)
        with pytest.raises(sy.RequestFailedError):
            node.approve(request)
        assert "limit of 3 seconds" in node.show(request)["error"]
        for large in (dataset.data.repeat(10**5, 1), (dataset.data.sum() * torch.randn(10**6).send(a)).sum()):
            with pytest.raises(sy.LimitError, match="--disk"):
                large.request("too much")
        assert len(list((node.state / "files").iterdir())) == 2


def test_a_program_that_is_changed_after_filing_is_not_covered(hospital, ward):
    before = set((hospital.state / "files").iterdir())
    request = ward.data.amax().request("the largest")
    (program,) = set((hospital.state / "files").iterdir()) - before
    program.write_bytes(program.read_bytes().replace(b"amax", b"amin"))
    with pytest.raises(sy.RequestFailedError):
        hospital.approve(request)
    assert "changed after it was filed" in hospital.show(request)["error"]


def test_an_approval_does_not_cover_a_replaced_dataset(hospital, ann, tmp_path):
    hospital.run("data", "add", "other", write_table(tmp_path / "old.csv", torch.zeros(4, 2)))
    old = ann.datasets["other"]
    request = old.data.sum().request("the old rows")
    hospital.run("data", "remove", "other")
    hospital.run("data", "add", "other", write_table(tmp_path / "new.csv", torch.ones(4, 2)))
    with pytest.raises(CommandFailed, match="is stale, since its dataset was removed or replaced"):
        hospital.approve(request)
    with pytest.raises(sy.RequestFailedError, match="is stale"):
        request.result()
    with pytest.raises(sy.ObjectNotFoundError, match="open it again"):
        old.data.sum().request("a stale pointer")
    assert hospital.approve(ann.datasets["other"].data.sum().request("the new rows")).item() == 8


def test_pending_requests_are_bounded_and_end_with_their_user(hospital):
    with hospital.connect("prolific") as worker:
        total = worker.datasets["ward"].data.sum()
        with pytest.raises(sy.ProtocolError, match="needs a reason"):
            total.request(" ")
        filed = {total.request("again").id for _ in range(limits.PENDING_REQUESTS)}
        with pytest.raises(sy.LimitError, match="withdraw"):
            total.request("once more")
    hospital.run("revoke", "prolific")
    assert {each["status"] for each in hospital.run("requests", "list", "--json") if each["id"] in filed} == {"denied"}


def test_a_request_too_large_to_show_is_refused(ann, ward):
    many = list(ward.data.repeat(100, 1).flatten().unbind())
    with pytest.raises(sy.LimitError, match="fewer tensors"):
        ann.request({"\N{GRINNING FACE}" * 200: many}, "a long list")
