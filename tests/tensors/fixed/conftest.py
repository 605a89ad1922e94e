import pytest
import torch

import syftnode as sy


@pytest.fixture(autouse=True)
def _hooked():
    sy.TorchHook(torch)


@pytest.fixture(scope="module")
def parties():
    with sy.VirtualWorker(id="a") as a, sy.VirtualWorker(id="b") as b, sy.VirtualWorker(id="dealer") as dealer:
        yield a, b, dealer


@pytest.fixture(scope="module")
def hide(parties):
    """Gives a tensor or a module fixed precision, and shares it."""
    *holders, dealer = parties
    return lambda value, **options: value.fix_precision().share(*holders, crypto_provider=dealer, **options)


@pytest.fixture(params=["int64", "crt", "shared"])
def encode(request):
    if request.param == "shared":
        return request.getfixturevalue("hide")
    return lambda value: value.fix_precision(storage=request.param)
