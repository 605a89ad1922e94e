"""A program as data: its size, its checks, its hash, its file and its functional form."""

import struct

import pytest
import torch
from torch import nn

import syftnode as sy
from syftnode.plans import validation
from tests.plans.models import mlp

# Owners approve plans by their hash, so it must not change between processes or releases.
STABLE = "0bc4096578e0665eaf6516337fc091383d95b2eece4edbe29fd2d3b275a997af"


@pytest.fixture(scope="module")
def double_abs():
    @sy.func2plan(args_shape=[(-1, 3)])
    def plan_double_abs(x):
        x = x + x
        return torch.abs(x)

    return plan_double_abs


def ref(number):
    return [56, [number]]


def written_by_hand(operations, output=1, *rest, routes=None):
    routes = routes or [[len(operations), ref(output)]]
    return [21, ["by_hand", [["float32", [-1]]], operations, routes, *rest]]


def depth(tree):
    return 1 + max(map(depth, tree), default=0) if isinstance(tree, tuple | list) else 0


def test_it_is_lean(double_abs):
    assert len(sy.serde.serialize(double_abs)) <= 130
    assert depth(sy.serde.simplify(double_abs)) <= 8


@pytest.mark.parametrize("codec", ["msgpack", "json"])
def test_it_survives_each_codec(double_abs, codec):
    plan = sy.serde.deserialize(sy.serde.serialize(double_abs, codec), codec)
    assert plan(-torch.ones(2, 3)).tolist() == [[2] * 3] * 2
    assert plan.digest == double_abs.digest


def test_it_prints(double_abs):
    assert str(double_abs).splitlines() == [
        "def plan_double_abs(x0: float32[batch, 3]):",
        "    v1 = add.Tensor(x0, x0)",
        "    v2 = abs(v1)",
        "    return v2",
    ]


def test_the_hash_covers_operations_and_constants_but_not_state(double_abs):
    def digest(function):
        return sy.func2plan(args_shape=[(-1, 3)])(function).digest

    assert digest(lambda y: (y + y).abs()) == double_abs.digest == STABLE
    others = [lambda x: x + 1, lambda x: x + 1.0, lambda x: x + torch.tensor([1.0]), lambda x: x + torch.tensor([2.0])]
    assert len({*map(digest, others), double_abs.digest}) == 5
    assert len({sy.Plan.from_module(nn.Linear(3, 2), torch.ones(n, 3)).digest for n in (1, 4)}) == 1


def test_a_plan_written_by_hand_runs_and_checks_its_guard():
    operations = [["number.mod", [ref(0), 2], [1]], ["neg", [ref(0)], [1]]]
    plan = sy.serde.detail(written_by_hand(operations, routes=[[1, ref(1), None, 1]]))
    assert plan(torch.ones(3)).tolist() == [-1] * 3
    with pytest.raises(sy.PlanError, match="only if batch % 2"):
        plan(torch.ones(2))


ONE = sy.serde.simplify(torch.ones(1))


@pytest.mark.parametrize(
    ("tree", "error", "reason"),
    [
        (written_by_hand([["from_file", ["data"], [1]]]), sy.OperatorNotAllowedError, "allowlist"),
        (written_by_hand([["neg", [ref(5)], [1]]]), sy.PlanError, "before it is defined"),
        (written_by_hand([["neg", [ref(0)], [0]]], 0), sy.PlanError, "second time"),
        (written_by_hand([["neg", [ref(0)], [1]]], 2), sy.PlanError, "nothing defines"),
        (written_by_hand([["neg", [ref(0)], [1], [["shape", 1]]]]), sy.PlanError, "takes the arguments"),
        (written_by_hand([["neg", [ONE], [1]]]), sy.PlanError, "type code 14"),
        (written_by_hand([["neg", [[1, [[1, [ref(0)]]]]], [1]]]), sy.PlanError, "a list"),
        (written_by_hand([["number.add", [1], [1]]]), sy.PlanError, "takes 2 numbers"),
        (written_by_hand([["unsqueeze_", [ref(0), 0]]], 0), sy.PlanError, "in place"),
        (written_by_hand([["t", [ref(1)], [2]], ["zero_", [ref(2)]]], 0, None, None, [ONE]), sy.PlanError, "constants"),
        (written_by_hand([], 0, None, None, [ref(7)]), sy.PlanError, "stored inside"),
        (written_by_hand([], 0, None, [[["w"], 0, 3]]), sy.PlanError, "plain tensors"),
        (written_by_hand([], 0, None, [[["w\x1b[2J"], 0, ONE]]), sy.PlanError, "printable"),
        (written_by_hand([["neg", [ref(0)], [1]]], routes=[[0, ref(0), None, 1]]), sy.PlanError, "only do arithmetic"),
        (written_by_hand([["neg", [ref(0)], [1]]], routes=[[2, ref(1)]]), sy.PlanError, "2 operations in all"),
        (written_by_hand([["neg"]] * (validation.OPERATIONS + 1)), sy.LimitError, "100,000 operations"),
        (written_by_hand([], routes=[[0, ref(0)]] * 65), sy.LimitError, "64 routes"),
        ([21, ["short"]], sy.ProtocolError, "expected an array"),
    ],
)
def test_a_bad_plan_is_refused_on_arrival(tree, error, reason):
    with pytest.raises(error, match=reason):
        sy.serde.detail(tree)


def test_arithmetic_stays_within_64_bits():
    plan = sy.serde.detail(written_by_hand([["number.pow", [9, 10**9], [1]]]))
    with pytest.raises(sy.PlanError, match="64-bit"):
        plan(torch.ones(1))


def test_a_file_keeps_all_of_a_plan(tmp_path):
    module = mlp().eval()
    module[0].bias.requires_grad_(False)
    plan, path = sy.Plan.from_module(module, torch.ones(2, 6)).tag("#mlp").describe("small"), tmp_path / "mlp.plan"
    plan.save(path)
    loaded, x = sy.Plan.load(path), torch.randn(3, 6)
    assert loaded(x).equal(module(x))
    assert (loaded.tags, loaded.description, loaded.digest) == ({"#mlp"}, "small", plan.digest)
    assert [each.requires_grad for each in loaded.parameters()] == [True, False, True, True]

    data = path.read_bytes()
    for bad, error, reason in (
        (data[:-1], sy.PlanError, "damaged"),
        (b"PK" + data, sy.PlanError, "not a plan's file"),
        (data[:8] + struct.pack("<I", 2) + data[12:], sy.VersionError, "version 2"),
    ):
        path.write_bytes(bad)
        with pytest.raises(error, match=reason):
            sy.Plan.load(path)


def test_the_functional_form_gives_per_sample_gradients():
    module = mlp().eval()
    plan, x = sy.Plan.from_module(module, torch.ones(2, 6)), torch.randn(4, 6)

    def loss(state, row):
        return plan.program(state, [row[None]], False).square().sum()

    state = [tensor.detach() for tensor in plan.state_tensors()]
    gradients = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0))(state, x)
    for index, row in enumerate(x):
        expected = torch.autograd.grad(module(row).square().sum(), list(module.parameters()))
        torch.testing.assert_close([each[index] for each in gradients], list(expected))
    with pytest.raises(sy.PlanError, match=r"'0\.weight' must be float32\[16, 6\]"):
        plan.program(state[::-1], [x], False)
