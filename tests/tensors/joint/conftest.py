import contextlib

import pytest

from tests.tensors.joint.owners import NAMES, three_owners


@pytest.fixture(scope="session")
def owners(tmp_path_factory):
    with three_owners(tmp_path_factory.mktemp("owners")) as sites:
        yield sites


@pytest.fixture(scope="session")
def nodes(owners):
    """Ann's connections to alice, bob and carol."""
    with contextlib.ExitStack() as stack:
        connected = [stack.enter_context(site.connect("ann")) for site in owners]
        assert tuple(node.id for node in connected) == NAMES
        yield connected
