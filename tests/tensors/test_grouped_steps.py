"""A step that updates a whole group with each operator gives the bits of torch's default step on a CPU."""

from unittest import mock

import pytest
import torch
from torch import nn, optim

import syftnode as sy
from tests.tensors.twins import as_local, gradients

GROUPED = [
    (optim.Adam, {}),
    (optim.Adam, {"weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    (optim.Adam, {"weight_decay": 0.1, "betas": (0.3, 0.5)}),
    (optim.AdamW, {"lr": 0.1}),
    (optim.SGD, {"lr": 0.1}),
    (optim.SGD, {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.1}),
    (optim.SGD, {"momentum": 0.9, "weight_decay": 0.1, "maximize": True}),
]
SINGLE = [
    (optim.Adam, {"foreach": False}),
    (optim.Adam, {"lr": torch.tensor(0.1)}),
    (optim.Adam, {"betas": (torch.tensor(0.9), torch.tensor(0.99))}),
    (optim.SGD, {"momentum": 0.9, "nesterov": True}),
    (optim.RMSprop, {}),
]


@pytest.fixture
def node():
    with sy.VirtualWorker(id="alice") as worker:
        yield worker


def is_grouped(node, run):
    with mock.patch.object(node.channel, "post", wraps=node.channel.post) as post:
        run()
    return any(str(call.args[0][1][0]).startswith("_foreach_") for call in post.call_args_list)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.complex64])
@pytest.mark.parametrize(("kind", "options"), GROUPED + SINGLE)
def test_the_same_bits(node, kind, options, dtype):
    def program(put):
        model = put(nn.Sequential(nn.Linear(5, 37), nn.Linear(37, 37), nn.Linear(37, 2)).to(dtype))
        optimizer, x = kind(model.parameters(), **options), put(torch.randn(6, 5, dtype=dtype))
        for step in range(4):
            optimizer.zero_grad()
            (model if step % 2 else model[:2])(x).abs().mean().backward()  # The last layer lags behind.
            optimizer.step()
        assert optimizer.param_groups[0]["foreach"] is options.get("foreach")
        return model.state_dict(), gradients(model), optimizer.state_dict()["state"]

    expected = any(options is each for _, each in GROUPED) and dtype in (torch.float32, torch.float64)
    assert is_grouped(node, lambda: as_local(node, program)) == expected


def test_parameters_on_two_nodes_or_in_one_memory_are_stepped_singly(node):
    first = torch.ones(2).send(node)
    for second in (first.detach(), torch.ones(2).send(sy.VirtualWorker()), torch.ones(2)):
        parameters = [nn.Parameter(first), nn.Parameter(second)]
        for parameter in parameters:
            parameter.sum().backward()
        assert not is_grouped(node, optim.Adam(parameters).step)


@pytest.mark.parametrize("kind", [optim.Adam, optim.AdamW, optim.SGD])
def test_the_settings_never_change(node, kind):
    layer = nn.Linear(2, 2).send(node)
    layer.weight.sum().backward()
    optimizer, seen = kind(layer.parameters()), []
    before = optimizer.state_dict()["param_groups"]

    def look(*_):
        seen.append(optimizer.state_dict()["param_groups"])

    optimizer.register_step_pre_hook(look)
    optimizer.register_step_post_hook(look)
    assert is_grouped(node, optimizer.step)
    with mock.patch.object(node.channel, "post", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        optimizer.step()
    look()
    assert seen == [before] * 4
    optimizer.param_groups[0]["foreach"] = False
    assert not is_grouped(node, optimizer.step)
    assert optimizer.param_groups[0]["foreach"] is False


def test_a_subclass_with_a_closure(node):
    class Mine(optim.AdamW):
        pass

    def program(put):
        layer, x = put(nn.Linear(5, 37)), put(torch.randn(6, 5))
        optimizer = Mine(layer.parameters())
        for _ in range(3):
            optimizer.step(lambda: layer(x).square().mean().backward())
        return layer.state_dict()

    assert is_grouped(node, lambda: as_local(node, program))


@pytest.mark.parametrize("foreach", [None, True])
def test_a_graph_from_before_the_step_is_refused(node, foreach):
    layer = nn.Linear(2, 2).send(node)
    loss = layer(torch.ones(2, 2).send(node).requires_grad_()).sum()
    loss.backward(retain_graph=True)
    optim.Adam(layer.parameters(), foreach=foreach).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
