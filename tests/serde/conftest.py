import pytest
import torch

import syftnode as sy
from syftnode.serde import registry
from tests.serde.samples import samples


@pytest.fixture(scope="module")
def table():
    """The samples, whose pointers stay alive until the module's tests end."""
    registry.load_providers()
    torch.manual_seed(0)
    with sy.VirtualWorker(id="alice") as alice, sy.VirtualWorker(id="bob") as bob:
        yield samples(alice, bob)
