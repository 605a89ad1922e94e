"""MultiPointerTensor."""

import pytest
import torch

import syftnode as sy
from tests.tensors.twins import assert_same


def test_the_same_code_runs_on_each_node(alice, bob):
    x = torch.randn(3, 3)
    multi = x.send(alice, bob)
    assert (type(multi), multi.locations, multi.shape) == (sy.MultiPointerTensor, [alice, bob], (3, 3))
    multi.child["bob"].mul_(2)
    multi[0].add_(1)
    first, second = x.clone(), x * 2
    first[0] += 1
    second[0] += 1
    assert_same((multi @ multi.t_()).get(), [first.T @ first.T, second.T @ second.T])
    assert_same(multi.max(0).indices.get(), [first.argmax(1), second.argmax(1)])
    assert_same(multi.unbind()[1].get(sum_results=True), first[:, 1] + second[:, 1])


def test_gradients_stay_on_the_nodes(alice, bob):
    multi = torch.ones(2, requires_grad=True).send(alice, bob)
    multi.detach().child["bob"].mul_(3)
    multi.square().sum().backward()
    assert [grad.tolist() for grad in multi.grad.get()] == [[2, 2], [6, 6]]


def test_gradients_flow_back_summed_to_what_was_sent(alice, bob):
    x = torch.ones(2, requires_grad=True)
    (x * 3).send(alice, bob).square().sum().backward()
    assert x.grad.tolist() == [36, 36]


def test_gradients_flow_back_through_get(alice, bob):
    multi = torch.ones(2).send(alice, bob).requires_grad_()
    first, second = (multi * 2).get()
    (first + 10 * second).sum().backward()
    assert [grad.tolist() for grad in multi.grad.get()] == [[2, 2], [20, 20]]


def test_a_value_is_read_only_if_the_nodes_agree(alice, bob):
    multi = torch.ones(2).send(alice, bob)
    assert (multi.sum().item(), multi.tolist(), multi.numpy().tolist()) == (2, [1, 1], [1, 1])
    multi.child["bob"][0] = 0
    for read in (lambda: multi.sum().item(), multi.tolist, multi.numpy):
        with pytest.raises(sy.PlacementError, match="different answers"):
            read()
    with pytest.raises(sy.PlacementError, match="differ in shape"):
        multi.nonzero()


def test_operands_must_be_on_the_same_nodes(alice, bob):
    multi = torch.ones(2).send(alice, bob)
    with sy.VirtualWorker(id="carol") as carol, pytest.raises(sy.PlacementError, match="same nodes"):
        multi + torch.ones(2).send(alice, carol)
    with pytest.raises(sy.PlacementError, match="one node"):
        multi + torch.ones(2).send(alice)
    with pytest.raises(sy.PlacementError, match=r"\.send\(node\)"):
        multi + torch.arange(2)
    with pytest.raises(sy.PlacementError, match="different ids"):
        torch.ones(2).send(alice, alice)


def test_a_refused_update_changes_no_node(alice, bob):
    multi = torch.ones(2).send(alice, bob)
    with pytest.raises(sy.PlacementError):
        multi += torch.ones(2).send(alice)
    assert [each.tolist() for each in multi.get()] == [[1, 1], [1, 1]]
