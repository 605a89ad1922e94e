"""Every dense optimizer steps on a node as it does locally, and its state follows its parameters."""

import copy
import inspect

import pytest
import torch
from torch import nn, optim

import syftnode as sy
from tests.ops.audit import audited
from tests.tensors.twins import as_local, assert_same

KINDS = [
    kind
    for kind in vars(optim).values()
    if isinstance(kind, type) and issubclass(kind, optim.Optimizer) and kind not in (optim.Optimizer, optim.SparseAdam)
]
EXTRAS = {"momentum": 0.9, "weight_decay": 0.01, "amsgrad": True, "centered": True, "max_iter": 3}


def variants():
    for kind in KINDS:
        accepted = inspect.signature(kind).parameters
        options = {name: value for name, value in EXTRAS.items() if name in accepted}
        yield pytest.param(kind, options, id=kind.__name__)
        for flag in ("foreach", "fused"):
            if flag in accepted:
                yield pytest.param(kind, {**options, flag: True}, id=f"{kind.__name__}-{flag}")


def model(kind=None):
    bias = kind is not optim.Muon  # It takes matrices only.
    return nn.Sequential(nn.Linear(4, 5, bias), nn.Tanh(), nn.Linear(5, 2, bias))


def step(module, optimizer, x):
    def closure():
        optimizer.zero_grad()
        loss = (module(x) - 1).square().mean()
        loss.backward()
        return loss

    return optimizer.step(closure)


@pytest.mark.parametrize(("kind", "options"), list(variants()))
def test_steps_on_one_node_then_another_then_at_home(alice, bob, kind, options):
    module, x = model(kind), torch.randn(6, 4)
    local = copy.deepcopy(module)
    optimizer, reference = kind(module.parameters(), **options), kind(local.parameters(), **options)
    for node in (alice, alice, bob, None, alice):
        module.get() if node is None else module.send(node)
        step(local, reference, x)
        with audited():
            step(module, optimizer, x if node is None else x.send(node))
            assert_same(module.state_dict(), local.state_dict())


@pytest.mark.parametrize("make", [optim.Adam, lambda parameters: optim.SGD(parameters, lr=0.1, momentum=0.9)])
def test_a_step_on_a_then_b_then_a_is_three_local_steps(alice, bob, make):
    module, x = model(), torch.randn(6, 4)
    local = copy.deepcopy(module)
    optimizer, reference = make(module.parameters()), make(local.parameters())
    for node in (alice, bob, alice):
        step(module.send(node), optimizer, x.send(node))
        step(local, reference, x)
    assert_same(module.get().state_dict(), local.state_dict())


@pytest.mark.parametrize("kind", KINDS)
def test_state_comes_home_before_the_node_closes(open_node, kind):
    module, x = model(kind), torch.randn(6, 4)
    local = copy.deepcopy(module)
    with open_node("alice") as node:
        optimizer, reference = kind(module.send(node).parameters()), kind(local.parameters())
        step(module, optimizer, x.send(node))
        module.get()
    step(local, reference, x)
    torch.testing.assert_close(optimizer.state_dict()["state"], reference.state_dict()["state"], rtol=0, atol=0)
    step(module, optimizer, x)
    step(local, reference, x)
    assert_same(module.state_dict(), local.state_dict())


@pytest.mark.parametrize("remote_state", [True, False])
@pytest.mark.parametrize("fused", [True, False])
def test_a_loaded_state_dict_goes_to_the_parameters(alice, remote_state, fused):
    def program(put):
        first = put if remote_state else lambda value: value
        module, x = first(model()), torch.randn(6, 4)
        optimizer = optim.Adam(module.parameters(), fused=fused)
        step(module, optimizer, first(x))
        saved = copy.deepcopy(optimizer.state_dict())
        resumed = optim.Adam(put(module).parameters(), fused=fused)
        resumed.load_state_dict(saved)
        step(module, resumed, put(x))
        return module.state_dict()

    as_local(alice, program)


def test_scalar_parameters_and_a_tensor_learning_rate(alice):
    def program(put):
        module = nn.ParameterList([torch.tensor(2.0), torch.randn(3)])
        optimizer = optim.NAdam(module.parameters(), lr=torch.tensor(0.1))
        for place in (lambda value: value, put, put):
            place(module).zero_grad()
            (module[0] * module[1]).square().sum().backward()
            optimizer.step()
        return module.state_dict()

    as_local(alice, program)


@pytest.mark.parametrize(
    "make",
    [
        lambda optimizer: optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=5),
        lambda optimizer: optim.lr_scheduler.CosineAnnealingLR(optimizer, 3),
        lambda optimizer: optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0),
    ],
)
def test_schedulers(alice, make):
    def program(put):
        module, x = put(model()), put(torch.randn(6, 4))
        optimizer = optim.Adam(module.parameters())
        scheduler = make(optimizer)
        for _ in range(4):
            loss = step(module, optimizer, x).detach()
            scheduler.step(*[loss] if isinstance(scheduler, optim.lr_scheduler.ReduceLROnPlateau) else [])
        return module.state_dict(), scheduler.get_last_lr()

    as_local(alice, program)


def test_sparse_gradients_are_refused(alice):
    module = nn.Embedding(5, 2, sparse=True).send(alice)
    with pytest.raises(sy.OperatorNotAllowedError, match="dense"):
        module(torch.tensor([1, 2]).send(alice)).sum().backward()
