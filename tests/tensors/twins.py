"""Runs the same code on plain tensors and on pointers."""

import contextlib
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import syftnode as sy
from tests.ops.audit import audited


def home(tree):
    return tree_map_only(torch.Tensor, lambda t: t.detach().get() if isinstance(t, sy.PointerTensor) else t, tree)


def assert_same(actual, expected, exact=True):
    tolerance = {"rtol": 0, "atol": 0} if exact else {}
    torch.testing.assert_close(home(actual), expected, equal_nan=True, **tolerance)


def as_local(node, program, exact=True):
    """`program(put)` must give the same when `put` sends a tensor or a module to the node as when it does nothing."""
    torch.manual_seed(0)
    expected = program(lambda value: value)
    torch.manual_seed(0)
    with audited():
        actual = program(lambda value: value.send(node))
        assert any(isinstance(leaf, sy.PointerTensor) for leaf in tree_leaves(actual))
        assert_same(actual, expected, exact)


def gradients(module):
    return {name: parameter.grad for name, parameter in module.named_parameters()}


@contextlib.contextmanager
def no_round_trip(node):
    with mock.patch.object(node.channel, "submit", side_effect=AssertionError("the client waited for the node")):
        yield
    node.synchronize()
