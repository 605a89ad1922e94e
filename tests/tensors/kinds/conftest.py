import pytest
import torch

import syftnode as sy


@pytest.fixture(scope="session")
def keys():
    sy.TorchHook(torch)
    return sy.keygen()
