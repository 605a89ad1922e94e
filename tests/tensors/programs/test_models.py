"""Stock models as plans give the eager module's outputs, gradients, buffers and random numbers."""

import copy
import functools

import pytest
import torch

import syftnode as sy
from tests.plans.models import MODELS, loss_of, tensors_of


@functools.cache
def built(name):
    torch.manual_seed(1)
    make, shape = MODELS[name]
    module = make()
    return module, sy.Plan.from_module(module, torch.randn(shape(2)))


def local(tensor):
    return tensor.detach().get() if isinstance(tensor, sy.PointerTensor) else tensor


def step(model, x):
    torch.manual_seed(7)
    model.zero_grad()
    output = model(x.requires_grad_())
    loss_of(output).backward()
    return {
        "outputs": [local(tensor) for tensor in tensors_of(output)],
        "input": local(x.grad),
        "gradients": {name: local(parameter.grad) for name, parameter in model.named_parameters()},
        "buffers": {name: local(buffer) for name, buffer in model.named_buffers()},
        "next draw": torch.rand(3),
    }


def compare(name, place, send, batches):
    module, plan = map(copy.deepcopy, built(name))
    plan = place(plan)
    for training, batch in batches:
        x = torch.randn(MODELS[name][1](batch))
        torch.testing.assert_close(step(plan.train(training), send(x.clone())), step(module.train(training), x))


EVERY_CASE = [(training, batch) for training in (True, False) for batch in (1, 2, 5)]


@pytest.mark.parametrize("name", [pytest.param(n, marks=pytest.mark.slow) if n == "resnet18" else n for n in MODELS])
def test_on_a_real_node_at_three_batch_sizes(name, links):
    with sy.connect(links["alice"]) as node:
        compare(name, lambda plan: plan.send(node), lambda x: x.send(node), EVERY_CASE)


@pytest.mark.parametrize("name", ["mlp", "cnn", "lstm", "transformer"])
def test_locally(name):
    compare(name, lambda plan: plan, lambda x: x, EVERY_CASE)


@pytest.mark.parametrize("name", ["mlp", "cnn", "lstm", "transformer"])
def test_operator_by_operator_on_pointers(name):
    with sy.VirtualWorker() as node:
        wrap = lambda plan: next(torch.nn.Sequential(plan).send(node).children())  # noqa: E731
        compare(name, wrap, lambda x: x.send(node), [(True, 3), (False, 1)])


@pytest.mark.parametrize("name", MODELS)
def test_the_state_has_the_modules_names_in_order(name):
    module, plan = built(name)
    arrived = sy.serde.deserialize(sy.serde.serialize(plan))
    assert list(arrived.state_dict()) == list(module.state_dict())
    assert [name for name, _ in arrived.named_parameters()] == [name for name, _ in module.named_parameters()]
    assert arrived.digest == plan.digest
    assert len(plan.program.routes) <= 3
