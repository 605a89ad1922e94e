"""Checks, at each operator that a node runs, what `Operator` claims about its views, writes and draws."""

import contextlib
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves

from syftnode.process.devices import Device


def _storages(tree):
    tensors = (leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor) and leaf.layout is torch.strided)
    return {tensor.untyped_storage() for tensor in tensors}


def _contents(storage):
    return torch.empty(0, dtype=torch.uint8).set_(storage).clone().numpy().tobytes()


@contextlib.contextmanager
def audited():
    """Raises AssertionError on leaving, if an operator did what it does not declare."""
    faults, call = [], Device.call

    def checked(device, op, args, kwargs):
        given, written = _storages((args, kwargs)), _storages(op.written(args, kwargs))
        before = {storage: _contents(storage) for storage in given - written}
        generator = torch.get_rng_state()
        result = call(device, op, args, kwargs)
        if any(_contents(storage) != contents for storage, contents in before.items()):
            faults.append(f"{op} writes to an argument")
        if not (op.views or op.relayouts) and _storages(result) & given - written:
            faults.append(f"{op} returns a view")
        if not op.random and not generator.equal(torch.get_rng_state()):
            faults.append(f"{op} draws random numbers")
        return result

    with mock.patch.object(Device, "call", checked):
        yield
    assert not faults, f"{faults[0]}, which it does not declare"
