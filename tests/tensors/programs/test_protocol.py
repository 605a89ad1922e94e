"""Protocols, run once and as pipelines of promises."""

import pytest
import torch
from torch import nn

import syftnode as sy


@pytest.fixture(scope="module")
def protocol_steps():
    split = sy.func2plan(args_shape=[(-1,)])(lambda x: (x + 1, x * 2))
    join = sy.func2plan(args_shape=[(-1,), (-1,)])(lambda x, y: x * y)
    negate = sy.func2plan(args_shape=[(-1,)])(lambda x: -x)
    return [("a", split), ("b", join), ("a", negate), ("b", negate)]


def test_each_output_moves_to_the_next_node(alice, bob, protocol_steps):
    protocol = sy.Protocol(protocol_steps).deploy(alice, bob)
    for x in (torch.tensor([1.0, 2.0]), torch.tensor([1.0, 2.0]).send(bob)):
        result = protocol.run(x)
        assert (result.location, result.get().tolist()) == (bob, [4, 12])


def test_a_role_goes_to_the_node_of_its_name(alice, bob, protocol_steps):
    protocol = sy.Protocol([("bob", protocol_steps[2][1]), ("other", protocol_steps[2][1])])
    with pytest.raises(sy.PlanError, match="deploy"):
        protocol.run(torch.ones(1))
    with pytest.raises(sy.PlanError, match="needs 2 nodes"):
        protocol.deploy(alice)
    assert [plan.location for plan in protocol.deploy(alice, bob).deployed] == [bob, alice]


def test_it_is_sent_found_and_fetched(alice, bob, protocol_steps):
    sent = sy.Protocol(protocol_steps).tag("#chain").send(alice)
    (found,) = alice.search("#chain")
    assert type(found) is type(sent) is sy.PointerProtocol
    fetched = found.get()
    assert [(role, plan.digest) for role, plan in fetched.plans] == [(r, plan.digest) for r, plan in protocol_steps]
    assert fetched.plans[2][1] is fetched.plans[3][1]
    assert found.deploy(bob, alice).run(torch.ones(1)).get().tolist() == [4]


def test_gradients_flow_back_along_it(alice, bob):
    layers, x = [nn.Linear(2, 3), nn.Linear(3, 1)], torch.randn(4, 2)
    protocol = sy.Protocol(
        [
            (role, sy.Plan.from_module(layer, torch.ones(2, layer.in_features)))
            for role, layer in zip("ab", layers, strict=True)
        ]
    )
    whole = nn.Sequential(*layers)
    for model, run in ((protocol.deploy(alice, bob), protocol.run), (whole, whole)):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        run(x).sum().backward()
        optimizer.step()
    torch.testing.assert_close(protocol.get().parameters(), list(whole.parameters()))


def test_a_pipeline_keeps_its_order(alice, bob, protocol_steps):
    source = sy.Promise.FloatTensor((1,))
    result = sy.Protocol(protocol_steps).deploy(alice, bob).run(source)
    for number in (1.0, 2.0, 3.0):
        source.keep(torch.tensor([number]))
    values = [result.value() for _ in range(3)]
    assert [(value.location, value.item()) for value in values] == [(bob, 4), (bob, 12), (bob, 24)]
    assert not result.is_kept()
