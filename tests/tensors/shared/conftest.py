import pytest

import syftnode as sy


@pytest.fixture(scope="module")
def workers():
    """Five holders, and then a dealer."""
    return [sy.VirtualWorker(id=name) for name in ("alice", "bob", "dan", "eve", "fay", "carol")]


@pytest.fixture(scope="module")
def share(workers):
    def among(tensor, holders=2, **options):
        return tensor.share(*workers[:holders], crypto_provider=workers[-1], **options)

    return among
