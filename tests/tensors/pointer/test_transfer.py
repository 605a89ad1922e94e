"""Values and gradients between the client and nodes."""

import pytest
import torch
from torch import nn

import syftnode as sy
from tests.tensors.twins import assert_same, gradients


@pytest.mark.parametrize("x", [torch.randn(3, 4).T, torch.randn(4, dtype=torch.cfloat).conj(), torch.empty(0, 2)])
def test_a_move_keeps_the_values_and_the_original(alice, bob, x):
    p = x.send(alice)
    moved = p.move(bob)
    assert moved.location is bob
    assert p.move(alice) is p
    assert_same((moved, p), (x, x))


def test_a_leaf_brings_its_gradient(alice):
    p = torch.arange(3.0).send(alice).requires_grad_()
    p.square().sum().backward()
    assert p.get().grad.tolist() == [0, 2, 4]


def test_a_sent_leaf_collects_a_gradient_at_both_ends(alice):
    x = torch.arange(3.0, requires_grad=True)
    p = x.send(alice)
    p.square().sum().backward()
    assert type(x.grad) is torch.Tensor
    assert x.grad.tolist() == p.grad.tolist() == p.get().grad.tolist() == [0, 2, 4]


def test_split_learning_is_an_ordinary_backward(alice, bob):
    parts = nn.ModuleList([nn.Linear(4, 5), nn.Linear(5, 6), nn.Linear(6, 3), nn.Linear(3, 1)])
    local, x = parts.copy(), torch.randn(7, 4)
    parts[1].send(alice)
    parts[2].send(bob)
    parts[3](parts[2](parts[1](parts[0](x).send(alice)).tanh().move(bob)).get()).sum().backward()
    local[3](local[2](local[1](local[0](x)).tanh())).sum().backward()
    assert_same(gradients(parts), gradients(local))
    assert [getattr(part.weight.grad, "location", None) for part in parts] == [None, alice, bob, None]


def test_second_derivatives_cross_nodes(alice, bob):
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    (slope,) = torch.autograd.grad((x.send(alice) ** 2).move(bob).pow(2).get().sum(), x, create_graph=True)
    slope.sum().backward()
    assert (slope.tolist(), x.grad.tolist()) == ([4, 32], [12, 48])


def test_a_local_gradient_may_start_a_backward_pass(alice):
    p = torch.ones(2).send(alice).requires_grad_()
    (p + 1).backward(torch.tensor([1.0, 2.0]))
    assert (p.grad.location, p.grad.tolist()) == (alice, [1, 2])


def test_a_parameter_that_is_sent_by_itself_trains(alice):
    p = nn.Parameter(torch.ones(2)).send(alice)
    optimizer = torch.optim.SGD([p], lr=0.5)
    for _ in range(2):
        optimizer.zero_grad()
        p.sum().backward()
        optimizer.step()
    assert p.tolist() == [0, 0]


def test_a_pointer_to_a_pointer(alice, bob):
    x = torch.arange(4.0)
    outer = x.send(alice).send(bob)
    assert (outer.location, outer.get().location) == (bob, alice)
    assert repr(outer).count("PointerTensor(") == 2
    outer.view(2, 2).t_()[0].mul_(2)
    assert (outer + outer * 2 + 1).get().get().tolist() == [1, 4, 13, 10]
    assert (outer.sum().item(), outer.tolist(), outer.max(0).indices.get().get()) == (8, [0, 1, 4, 3], 2)
    del outer
    assert (alice.objects_count(), bob.objects_count()) == (0, 0)


def test_gradients_through_a_pointer_to_a_pointer(alice, bob):
    x = torch.arange(3.0, requires_grad=True)
    x.send(alice).send(bob).square().get().get().sum().backward()
    assert x.grad.tolist() == [0, 2, 4]


def test_a_module_is_sent_to_a_node_and_not_to_its_name():
    with sy.VirtualWorker(id="alice"), pytest.raises(TypeError, match=r"sy\.connect"):
        nn.Linear(1, 1).send("alice")
