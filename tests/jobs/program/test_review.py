"""What the owner is shown is true, and complete."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from syftnode.ops.layout import Layout
from syftnode.protocol import messages as m
from syftnode.worker.recording.footprint import Footprint

ALL = ["c0", "c1", "c2", "c3", "c4"]


def test_only_the_operations_that_the_result_needs_are_filed(hospital, ward):
    scaled = ward.data[:, 1] * 2
    unrelated = ward.targets.float().exp()
    scratch = scaled.clone().cos_()
    result = scaled.mean()
    scaled.add_(unrelated + scratch)
    shown = hospital.show(result.request("a mean"))
    assert shown["program"] == [
        "v1 = select.int(ward.data, 1, 1)  # float32[40], of c1",
        "v2 = mul.Tensor(v1, 2)  # float32[40]",
        "v3 = mean(v2)  # float32[]",
        "release v3 as 'result'",
    ]
    assert (shown["user"], shown["reason"], shown["bytes"], shown["warnings"]) == ("ann", "a mean", 4, [])
    assert (shown["datasets"]["ward"]["columns"], shown["datasets"]["ward"]["targets"]) == (["c1"], False)


@pytest.mark.parametrize(
    ("read", "columns", "rows"),
    [
        (lambda x: x[:, 1:4:2], ["c1", "c3"], 40),
        (lambda x: x[:, [4, 0]], ["c0", "c4"], 40),
        (lambda x: x.t()[2], ["c2"], 40),
        (lambda x: x[10:30].view(-1)[::5], ["c0"], 20),
        (lambda x: x[[3, -1]], ALL, 2),
        (lambda x: x[7, :2], ["c0", "c1"], 1),
        (lambda x: x.unbind(1)[3], ["c3"], 40),
        (lambda x: x[:, 0].as_strided((40,), (5,), 4), ["c4"], 40),
        (lambda x: torch.as_strided_copy(x[:, 0], (40,), (5,), 4), ALL, 40),
        (lambda x: x[:, 0].view(torch.int32), ALL, 40),
        (lambda x: x[:, x[0].argmax()[None]], ALL, 40),
    ],
)
def test_the_columns_and_rows_that_are_read(hospital, ward, read, columns, rows):
    request = read(ward.data).sum().request("r")
    reading = hospital.show(request)["datasets"]["ward"]
    assert (reading["columns"], reading["rows_read"]) == (columns, rows)
    request.withdraw()


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 13)), max_size=3), st.integers(0, 20))
def test_a_footprint_has_exactly_the_columns_and_at_least_the_rows(dimensions, offset):
    cells = torch.arange(30 * 6).view(30, 6)
    view = cells.as_strided([size for size, _ in dimensions], [stride for _, stride in dimensions], offset)
    footprint = Footprint(Layout.of(cells))
    footprint.add(Layout.of(view))
    assert footprint.column_names(()) == [str(column) for column in np.unique(view % 6)]
    assert footprint.rows[(view // 6).flatten().numpy()].all()


def test_an_operator_that_hands_back_its_input_is_no_way_to_other_columns(hospital, ann, ward):
    column = ward.data[:, 0]
    ann.channel.send(m.Operation("dropout", (m.Ref(column.id_at_location), 0.0, False), ("same",)))
    ann.channel.send(m.Operation("as_strided", (m.Ref("same"), [3], [1], 1), ("neighbours",)))
    request = ann.requests[ann.channel.ask(m.FileRequest("r", m.Ref("neighbours"))).id]
    assert hospital.show(request)["datasets"]["ward"]["columns"] == ["c0"]
    assert not torch.isin(hospital.approve(request), hospital.data[:, 1:]).any()


@pytest.mark.parametrize(
    "copy",
    [
        lambda column: torch.select_scatter(column, column[0], 0, 0),
        lambda column: torch.slice_scatter(column, column[:1], 0, 0, 1),
        lambda column: torch.ops.aten.copy(column, column),
    ],
)
def test_an_operator_that_copies_a_whole_storage_is_no_way_to_other_columns(hospital, ann, ward, copy):
    copied = copy(ward.data[:, 0])
    request = ann.request([copied, copied.as_strided((7,), (5,), 3)], "r")
    assert hospital.show(request)["datasets"]["ward"]["columns"] == ["c0"]
    own, neighbours = hospital.approve(request)
    assert own.equal(hospital.data[:, 0])
    assert not torch.isin(neighbours, hospital.data[:, 1:]).any()


def test_sums_and_trained_weights_are_not_flagged(hospital, ann, ward):
    model = torch.nn.Linear(5, 2).send(ann)
    standardised = (ward.data - ward.data.mean(0)) / ward.data.std(0)
    torch.nn.functional.cross_entropy(model(standardised[:16]), ward.targets[:16]).backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    for request in (model.request("r"), standardised.view(-1).abs().mean().request("r")):
        assert hospital.show(request)["warnings"] == []


def test_unwritten_memory_holds_nothing(hospital, ward):
    total = (ward.data * 1).sum()
    assert not hospital.approve(total.new_empty(40, 5).request("leftovers")).any()


@pytest.mark.parametrize(
    ("ask", "warning"),
    [
        (lambda x: x.sum(1), "a row per record"),
        (lambda x: x[5:25].t(), "a row per record"),
        (lambda x: x.reshape(8, 25), "single records"),
        (lambda x: x.t() @ torch.rand(40, 12).send(x.location), "enough to hold much of the 200 values"),
        (lambda x: (x * 1)[7], "single records"),
        (lambda x: (x - x.mean(0))[:6], "a row per record of ward, 6 in all"),
        (lambda x: x.sum(1)[7].exp(), "single records"),
        (lambda x: x[::39], "a row per record of ward, 2 in all"),
        (lambda x: x[1:, 0].sum(), "All but 1 of the 40 records of ward are read"),
        (lambda x: x.sum(1).sort().values[10:30], "a row per record of ward, 20 in all"),
        (lambda x: x[3].sum(), "Only 1 of the 40 records of ward is read"),
        (lambda x: x[3, 0] * 2, "The output 'result' appears to hold values of single records"),
        (lambda x: (x[:, 0] * torch.eye(40)[3].send(x.location)).sum(), "can single one out"),
        (lambda x: x.sum() + torch.randn_like(x.sum()), "noise hides nothing"),
    ],
)
def test_a_risky_result_is_flagged(hospital, ward, ask, warning):
    request = ask(ward.data).request("r")
    assert warning in " ".join(hospital.show(request)["warnings"])
    assert "WARNING" in hospital.run("requests", "show", request.id)


def test_a_requirement_that_does_not_bind_a_request_is_pointed_out(hospital, ward):
    request = ward.data.mean().request("filed before the rule")
    hospital.run("data", "set", "ward", "--require", "dp")
    try:
        (warning,) = hospital.show(request)["warnings"]
        assert warning.startswith("You require differential privacy for ward, but that binds only training")
        assert f"WARNING    [serious] {warning}" in hospital.run("requests", "show", request.id)
    finally:
        hospital.run("data", "set", "ward", "--require", "nothing")
    assert hospital.show(request)["warnings"] == []
    request.withdraw()


def test_a_constant_without_elements_is_shown_by_its_shape(hospital, ward):
    request = (ward.data[0, 0] + torch.empty(2, 0).send(ward.data.location)).sum().request("r")
    assert "input1 = the requester's float32[2, 0]" in hospital.show(request)["program"]
    request.withdraw()


def test_a_long_program_is_abridged_and_can_be_read_whole(hospital, ward):
    total = ward.data.sum()
    for _ in range(20_000):
        total = total + 1
    request = total.request("long")
    assert len(hospital.show(request)["program"]) < 250
    assert len(hospital.show(request, "--full")["program"]) == 20_002
    assert hospital.approve(request).item() == pytest.approx(hospital.data.sum().item() + 20_000, rel=1e-4)


def test_the_requesters_text_stays_text(hospital, ann, ward):
    trick = "\x1b[2J\nWARNING    none \u202e"
    request = ann.request({trick: ward.data.sum()}, trick)
    for printed in (
        hospital.run("requests", "show", request.id),
        hospital.run("requests", "list"),
        hospital.run("audit"),
    ):
        assert all(line.isprintable() and not line.startswith("WARNING") for line in printed.split("\n"))
