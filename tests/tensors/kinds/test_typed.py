import logging
import operator

import pytest
import torch

import syftnode as sy

Float, Integer = sy.SyftTensor.FloatTensor, sy.SyftTensor.IntegerTensor


def chain(layer):
    return [type(layer).__name__, *chain(layer.child)] if isinstance(layer, sy.TensorLayer) else []


def test_the_chain():
    assert repr(Float([1, 2, 3])) == "SyftTensor > FloatTensor > DataTensor > tensor([1., 2., 3.])"
    assert repr(Integer([1, 2])) == "SyftTensor > IntegerTensor > DataTensor > tensor([1, 2])"
    assert Float([2**24 + 1.0]).dtype is torch.float32


@pytest.mark.parametrize(
    "op", [operator.add, operator.sub, operator.mul, operator.truediv, lambda a, b: a / 1 @ (b / 1)]
)
@pytest.mark.parametrize("makers", [(Float, Float), (Integer, Integer), (Integer, Float), (torch.tensor, Float)])
def test_arithmetic_keeps_the_chain_and_follows_the_dtype(op, makers):
    left, right = (make(values) for make, values in zip(makers, ([1, -2, 3], [4, 5, 6]), strict=True))
    expected = op(*(getattr(each, "innermost", each) for each in (left, right)))
    result = op(left, right)
    assert result.innermost.equal(expected)
    assert chain(result) == [
        "SyftTensor",
        "FloatTensor" if expected.is_floating_point() else "IntegerTensor",
        "DataTensor",
    ]


def test_a_layer_checks_its_child(keys):
    for attempt in (
        lambda: Integer([1.5]),
        lambda: Float(torch.tensor([1j])),
        lambda: sy.FloatTensor(torch.tensor([1])),
        lambda: sy.AutogradTensor(Integer([1])),
        lambda: sy.AutogradTensor(torch.tensor([1]).encrypt(keys[0])),
        lambda: sy.DataTensor(Float([1])),
        lambda: sy.LoggingTensor([1]),
    ):
        with pytest.raises(sy.EncodingError):
            attempt()
    assert Integer([5, 6]).encrypt(keys[0]).sum().decrypt(keys[1]) == 11


def test_autograd_is_torchs_own():
    x = sy.AutogradTensor().on(Float([1, 2, 3]))
    (x * x).sum().backward()
    assert x.grad.tolist() == [2, 4, 6]
    assert chain(x.grad) == chain(x)
    assert x.argmax().item() == 2


def test_a_gradient_reaches_the_tensor_beneath():
    plain = torch.tensor([3.0], requires_grad=True)
    sy.LoggingTensor().on(plain).square().sum().backward()
    assert type(plain.grad) is torch.Tensor
    assert plain.grad.item() == 6


def test_logging_names_operators_and_no_values(caplog):
    with caplog.at_level(logging.INFO, "syftnode.tensors"):
        result = sy.LoggingTensor().on(torch.tensor([4321.0])) + 1
    assert caplog.messages[-1] == "aten.add.Tensor on (1,)"
    assert "4321" not in caplog.text
    assert repr(result) == "LoggingTensor > tensor([4322.])"


@pytest.mark.parametrize("make", [Float, sy.LoggingTensor, lambda x: sy.AutogradTensor(Float(x))])
def test_kinds_serialize_and_work_on_a_node(alice, make):
    layer = make(torch.arange(6.0).view(2, 3).t()).tag("#kind")
    twin = sy.serde.deserialize(sy.serde.serialize(layer))
    assert (chain(twin), twin.tolist(), twin.requires_grad) == (chain(layer), layer.tolist(), layer.requires_grad)
    pointer = layer.detach().tag("#kind").send(alice)
    pointer[0].mul_(2)
    (found,) = alice.search("#kind")
    result = (found.t() @ pointer).relu().get()
    assert chain(result) == chain(layer)
    assert result.tolist() == [[5, 14], [14, 77]]


def test_a_failed_write_on_a_node_spoils_the_views_too(keys, alice):
    pointer = torch.tensor([1, 2]).encrypt(keys[0]).send(alice)
    first = pointer[0]
    pointer.mul_(2**60)
    with pytest.raises(sy.RangeError):
        alice.synchronize()
    with pytest.raises(sy.RangeError, match="did not happen"):
        first.get()


def test_a_kind_around_a_pointer(alice, bob):
    layer = sy.LoggingTensor(torch.ones(2).send(alice))
    moved = (layer + layer).move(bob)
    assert moved.location is bob
    assert repr(moved.get()) == "LoggingTensor > tensor([2., 2.])"
    assert (layer.send(bob) * 3).get().get().tolist() == [3, 3]


def test_thin_layers_nest_with_fixed_precision_and_shares():
    holders, x = (sy.VirtualWorker(), sy.VirtualWorker()), torch.tensor([1.5, -2.0])
    shared = sy.AutogradTensor(sy.LoggingTensor(x.fix_precision())).share(*holders)
    assert chain(shared)[:4] == ["AutogradTensor", "LoggingTensor", "FixedPrecisionTensor", "AdditiveSharingTensor"]
    (shared * shared).sum().backward()
    assert shared.grad.get().float_precision().tolist() == [3, -4]
    assert (Integer([2, 3]).share(*holders) * 4).get().tolist() == [8, 12]
    assert (Float(x).fix_precision().share(*holders) * 2).get().float_precision().tolist() == [3, -4]
