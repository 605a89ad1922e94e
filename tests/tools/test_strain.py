"""Small runs of the evidence for load and for operators."""

import pytest

from tests.support import site
from tools.evidence import load, operators


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    log = tmp_path_factory.mktemp("log") / "stderr"
    with log.open("w") as stderr, site(tmp_path_factory.mktemp("state"), "--memory", "256M", stderr=stderr) as running:
        running.log = log
        yield running


def test_many_connections_get_their_own_replies(node, monkeypatch):
    monkeypatch.setattr(load, "DROPS", 0.2)
    figures = load.sustain(node, connections=30, users=3, seconds=1.5, rate=150)
    assert figures["calls"] > figures["resumed"] > 0


def test_operators_out_of_range_trouble_neither_other_users_nor_the_log(node):
    figures, culprits = operators.sweep(node, ["add.out", "max_pool2d_with_indices_backward", "std_mean.correction"])
    assert figures["reached with valid arguments"] == 3
    assert culprits == {"crashed": ["max_pool2d_with_indices_backward"]}
    assert "Warning:" not in node.log.read_text()
