"""Tensors that arrive later."""

import pytest
import torch
from torch import nn

import syftnode as sy


def test_an_operation_runs_when_every_input_is_kept():
    a, b = sy.Promise.FloatTensor((2,)), sy.Promise.LongTensor(torch.Size([2]))
    total, double = (a + b).abs() * torch.tensor([1.0, 10.0]), 2 * a
    assert (total.shape, total.dtype, len(total), total.dim()) == ((2,), torch.float32, 2, 1)
    value = torch.ones(2)
    for _ in range(2):
        a.keep(value)
        value += 1
    with pytest.raises(sy.PlanError, match="no value yet"):
        total.value()
    b.keep(torch.tensor([-5, 0]))
    b.keep(torch.tensor([0, 1]))
    assert [total.value().tolist() for _ in range(2)] == [[4, 10], [2, 30]]
    assert [double.value().tolist() for _ in range(2)] == [[2, 2], [4, 4]]
    assert (a - 1).value().tolist() == [0, 0]


def test_modules_and_gradients():
    linear, promise = nn.Linear(2, 3), sy.Promise.FloatTensor((4, 2))
    largest = linear(promise).T.max(1)
    promise.keep(torch.ones(4, 2))
    largest.values.value().sum().backward()
    assert linear.bias.grad.tolist() == [1, 1, 1]


def test_a_long_chain():
    first = last = sy.Promise.FloatTensor(())
    for _ in range(1500):
        last = last.neg()
    first.keep(torch.tensor(3.0))
    assert last.value() == 3


def test_on_a_node(alice, bob):
    a, b = (sy.Promise.FloatTensor((2,)).send(alice) for _ in range(2))
    plan = sy.func2plan(args_shape=[(-1,), (-1,)])(lambda x, y: {"product": x.mul_(y)})
    remote, stepwise, total = plan.send(alice)(a, b)["product"], plan(a, b)["product"], a + b
    moved, home = total.move(bob), total.get()
    a.keep(torch.full((2,), 3.0))
    b.keep(torch.full((2,), 2.0).send(alice))
    assert remote.value().get().tolist() == stepwise.value().get().tolist() == [6, 6]
    assert (total.value().location, moved.value().location, home.value().tolist()) == (alice, bob, [5, 5])
    with pytest.raises(sy.PlacementError):
        a + moved


def test_a_failure_takes_its_place_in_the_queue():
    index = sy.Promise.LongTensor((1,))
    found = torch.tensor([5.0, 6.0])[index] + 1
    index.keep(torch.tensor([9]))
    index.keep(torch.tensor([1]))
    with pytest.raises(IndexError):
        found.value()
    assert found.value().item() == 7


@pytest.mark.parametrize(
    ("use", "reason"),
    [
        (lambda p: p.keep(torch.ones(3)), "another shape or dtype"),
        (lambda p: p.keep(torch.ones(2).double()), "another shape or dtype"),
        (lambda p: (p + 1).keep(torch.ones(2)), "computed from others"),
        (lambda p: p.add_(1), "in place"),
        (lambda p: torch.ones(2).add_(p), "in place"),
        (lambda p: p.sum().item(), "depends on values"),
        (lambda p: p.nonzero(), "depends on values"),
        (lambda p: sy.Promise.FloatTensor((-1, 2)), "tuple of sizes"),
    ],
)
def test_refusals(use, reason):
    with pytest.raises(sy.PlanError, match=reason):
        use(sy.Promise.FloatTensor((2,)))
