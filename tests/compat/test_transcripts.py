import pytest

from tests.compat import replay
from tests.compat.client import in_process, new_store


def test_every_single_node_scenario_is_recorded():
    assert len(replay.NAMES) == 41


@pytest.mark.parametrize("name", replay.NAMES)
def test_recorded_traffic_gets_the_original_replies(name):
    store = new_store()
    replay.replay(name, lambda: in_process(store))
