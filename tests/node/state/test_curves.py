import math

import numpy as np
import pytest

from syftnode.datasets.contents import Contents
from syftnode.jobs.messages import Measures
from syftnode.node.state import StateFolder, curves, datasets, hosting, jobs
from syftnode.node.state.users import User
from tests.support import file_query


@pytest.fixture
def job(tmp_path):
    state = StateFolder(tmp_path / "state", create=True)
    table = Contents.of_arrays(np.zeros((1, 1), np.float32))
    hosting.add(state, "d", table, public=False, policy=datasets.Policy(epsilon=1))
    job_id = file_query(state, User(1, "ada"), "d", 0.5)

    def run(number, measures):
        jobs.change(state, job_id, "ada", "begin round", rounds_used=number)
        curves.record(state, job_id, 0.5, Measures(**measures))

    return state, job_id, run


def test_only_finite_numbers_are_kept_and_a_repeated_round_counts_once(job):
    state, job_id, run = job
    run(1, {"loss": 9.0})
    run(1, {"loss": 0.25, "change": math.inf})
    run(2, {"loss": math.nan, "change": 2.0})
    assert [tuple(point.values()) for point in curves.of_job(state, job_id, 10)] == [
        (1, 0.5, 0.25, None, None),
        (2, 0.5, None, None, 2.0),
    ]


def test_a_long_curve_is_thinned_and_keeps_its_end(job):
    state, job_id, run = job
    with state.transaction():
        for number in range(1, 45):
            run(number, {"loss": 1.0})
            rounds = [point["round"] for point in curves.of_job(state, job_id, 10)]
            assert rounds[-1] == number
            assert min(number, 6) <= len(rounds) <= 10
