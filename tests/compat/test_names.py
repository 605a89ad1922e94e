"""Every name that a node serves, against what real torch 1.4 gave. `make interop` records that."""

import lzma
from pathlib import Path

import msgpack
import pytest
import torch

from syftnode.compat.codec.reading import PySyftReader
from syftnode.compat.worker import chains, names
from syftnode.compat.worker.guard import Guard
from syftnode.plans.structure import leaves
from syftnode.process.devices import Device
from tests.compat.client import NodeSaid

RECORD = msgpack.unpackb(lzma.decompress((Path(__file__).parent / "torch14.msgpack.xz").read_bytes()), use_list=False)
READER = PySyftReader("bob", Device(), find=None)


def tensors_in(value):
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def assert_same(got, want, rule):
    assert [(each.dtype, each.shape) for each in got] == [(each.dtype, each.shape) for each in want]
    for pair in zip(got, want, strict=True) if rule != "random" else ():
        tolerance = 1e-4 * pair[0].is_floating_point()
        compared = [each.detach().abs() if rule == "sign" else each.detach() for each in pair]
        torch.testing.assert_close(*compared, rtol=tolerance, atol=tolerance, equal_nan=True)


def check(name, rule, tree):
    is_method, want = "." not in name, READER.value(tree)
    args, kwargs = want["given"]
    result = chains.call(name, is_method, args, kwargs)
    if tensors_in(want["results"]):
        assert_same(tensors_in(result), want["results"], rule)
    elif want["results"] not in ([], None) and rule != "random":
        assert result == want["results"]
    assert_same(tensors_in(args), want["after"], rule)
    if want["grad"] is not None:
        args, kwargs = READER.value(tree)["given"]
        first = tensors_in(args)[0].requires_grad_()
        result = tensors_in(chains.call(name, is_method, args, kwargs))[0]
        weights = torch.linspace(0.5, 1.5, max(result.numel(), 2))[: result.numel()]
        result.backward(weights.view(result.shape).to(result.dtype))
        assert_same([first.grad], [want["grad"]], rule)


def test_results_writes_and_gradients_are_those_of_torch_1_4(store):
    failures = []
    for name, arguments, rule, tree in RECORD["calls"]:
        try:
            with Guard(store, Device(), [0]):
                check(name, rule, tree)
        except Exception as error:
            failures.append(f"{name}({arguments}): {error}")
    assert failures == []


def test_every_served_name_has_been_compared():
    pysyfts_own = {"copy", "fix_prec", "float_prec", "__setattr__"}
    assert {*names.METHODS, *names.FUNCTIONS} - pysyfts_own == {call[0] for call in RECORD["calls"]}


@pytest.mark.parametrize("name", ["torch.load", "torch.from_file", "torch.jit.load", "os.system", "torch.ops.aten.add"])
def test_other_functions_are_refused(client, name):
    with pytest.raises(NodeSaid, match="OperatorNotAllowedError"):
        client.call(name, None, "x")


@pytest.mark.parametrize(
    "name", ["storage", "data_ptr", "set_", "__class__", "__getattribute__", "__reduce__", "numpy"]
)
def test_other_methods_are_refused(client, name):
    with pytest.raises(NodeSaid, match="OperatorNotAllowedError"):
        client.call(name, client.send(torch.ones(2)))


def test_no_argument_reaches_past_the_tables(client):
    x = client.send(torch.ones(2))
    for call, words in [
        (lambda: client.call("new", x, cdata=1), "cdata"),
        (lambda: client.call("type", x, "torch.sparse.FloatTensor"), "give a dtype"),
        (lambda: client.call("to", x, "meta"), "only dense tensors"),
        (lambda: client.call("__setattr__", x, "__class__", 1), "only a tensor's data"),
        (lambda: client.call("abs", x.to("__class__")), "no attribute '__class__'"),
    ]:
        with pytest.raises(NodeSaid, match=words):
            call()


def test_what_fails_in_torch_1_4_to_keep_a_dtype_fails_here(client):
    whole, real = client.send(torch.tensor([4])), client.send(torch.tensor([4.0]))
    with pytest.raises(NodeSaid, match="convert with float"):
        client.call("sqrt", whole)
    with pytest.raises(NodeSaid, match="one dtype"):
        client.call("torch.cat", None, [whole, real])


def test_view_works_on_a_copy_of_a_transpose(client):
    transposed = client.call("t", client.send(torch.arange(6.0).view(2, 3)))
    for name in ("clone", "double", "abs"):
        assert client.compute("view", client.call(name, transposed), -1).tolist() == [0, 3, 1, 4, 2, 5]


def test_an_operator_off_the_allowlist_is_stopped_wherever_it_comes_from(client, monkeypatch):
    monkeypatch.setitem(names.METHODS, "to_sparse", torch.Tensor.to_sparse)
    with pytest.raises(NodeSaid, match="'_to_sparse' is not on the allowlist"):
        client.call("to_sparse", client.send(torch.ones(2)))


def test_a_function_has_its_name_in_torch_functional_too(client):
    assert client.compute("torch.functional.einsum", None, "i->", client.send(torch.ones(3))).item() == 3
