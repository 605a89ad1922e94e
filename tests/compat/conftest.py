import warnings

import pytest

from tests.compat.client import in_process, new_store


@pytest.fixture(autouse=True)
def _as_quiet_as_a_worker():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@pytest.fixture
def store():
    return new_store()


@pytest.fixture
def client(store):
    return in_process(store)
