import pytest

from tests.support import cli, made_up_table, site, write_table


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    """A node with one table three times: `open` is public, `ward` private, and `budgeted` has a budget and a mock."""
    folder = tmp_path_factory.mktemp("clinic")
    table = write_table(folder / "table.csv", *made_up_table(0)[::2])
    mock = write_table(folder / "mock.csv", *made_up_table(1)[::2])
    for name, *options in (("open", "--public"), ("ward",), ("budgeted", "--epsilon", "50", "--mock", mock)):
        cli("data", "add", name, table, "--target", "label", *options, "--state", folder / "state")
    with site(folder / "state", "--id", "clinic") as running:
        yield running


@pytest.fixture(scope="session")
def link(clinic):
    return clinic.run("invite", "ada")


@pytest.fixture(params=["msgpack", "json"])
def codec(request):
    return request.param
