"""Fixtures for the tests of recorded programs."""

import pytest

from tests.support import made_up_table, site, write_table


@pytest.fixture(scope="module")
def hospital(tmp_path_factory):
    """A node with the private dataset "ward". Its `data` and `targets` are the values, for tests to compare with."""
    folder = tmp_path_factory.mktemp("hospital")
    data, targets, labels = made_up_table(0)
    mock, _, mock_labels = made_up_table(1, rows=12)
    with site(folder / "state", "--id", "hospital", "--memory", "1G", "--job-seconds", "20") as node:
        files = write_table(folder / "ward.csv", data, labels), write_table(folder / "mock.csv", mock, mock_labels)
        extras = ("--mock", files[1], "--tag", "#cardiology", "--description", "Admissions")
        node.run("data", "add", "ward", files[0], "--target", "label", *extras)
        node.data, node.targets, node.mock = data, targets, mock
        yield node


@pytest.fixture
def ward(ann):
    return ann.datasets["ward"]
