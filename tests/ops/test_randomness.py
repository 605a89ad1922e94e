"""A client keeps its generator in step with a node's draws."""

import pytest
import torch

import syftnode as sy
from tests.tensors.twins import as_local


@pytest.mark.parametrize("size", [(3, 5), (40, 25), (313, 77)])
@pytest.mark.parametrize("own_generator", [False, True])
def test_masks(size, own_generator):
    def program(put):
        generator = torch.Generator().manual_seed(1) if own_generator else None
        tensors = put(torch.ones(size)), put(torch.ones(size)).t(), put(torch.ones(size))[:, 1:]
        drawn = [
            (each.bernoulli_(p, generator=generator), torch.randn(1, generator=generator))
            for each in tensors
            for p in (0, 0.3)
        ]
        return drawn, torch.dropout(put(torch.ones(size).double()), 0.5, True), torch.rand(3)

    as_local(sy.VirtualWorker(), program)
