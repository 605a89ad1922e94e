import contextlib

import pytest

from syftnode.federated.site_client import NodeSiteClient
from tests.support import made_up_table, site, write_table

ROWS = {"a": 40, "b": 64, "c": 24}


@pytest.fixture(scope="module")
def hospitals(tmp_path_factory):
    """Three node processes. Each has its rows as "open" and as "ward", which is private; `rows` has them for tests."""
    with contextlib.ExitStack() as stack:
        folder, starting = tmp_path_factory.mktemp("hospitals"), []
        for seed, (name, count) in enumerate(ROWS.items()):
            data, targets, labels = made_up_table(seed, rows=count)
            table = write_table(folder / f"{name}.csv", data, labels)
            options = ("--id", name, "--public", f"open={table}", "--data", f"ward={table}", "--target", "label")
            starting.append(stack.enter_context(site(folder / name, *options)))
            starting[-1].rows, starting[-1].table = (data, targets), table
        assert all(each.link for each in starting)
        yield starting


@pytest.fixture
def nodes(hospitals):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(hospital.connect("ann")) for hospital in hospitals]


@pytest.fixture
def no_job(monkeypatch):
    monkeypatch.setattr(NodeSiteClient, "open", lambda *_: pytest.fail("a job was filed"))
