"""The members of a stored joint program, on threads. It asks for `a * b + [10, 20]`, which is hidden, and `a < b`."""

import contextlib
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch

import syftnode as sy
from syftnode.crypto.sharing import steps
from syftnode.jobs.joint.member import Member
from syftnode.jobs.joint.review import JointCheck
from syftnode.jobs.program import interpreter
from syftnode.process.devices import Device
from syftnode.tensors.joint.terms import JointTerms
from syftnode.worker.recording.joint_program import JointProgram

STORED = Path(__file__).parents[2] / "stored/1/joint"
SEATS = range(3)


def member(seat, value, descriptors):
    program = JointProgram.read(os.open(STORED / f"{seat}.safetensors", os.O_RDONLY))
    about = json.loads((STORED / "datasets.json").read_text())[seat]
    about = {name: each | {"schema": [], "targets": [], "min_cell": 5} for name, each in about.items()}
    review = JointCheck(program, about, JointTerms.read(program.terms).members[seat])
    own = program.own
    data = {"x": {"data": torch.tensor([[value or 0.0]])}}
    with contextlib.closing(Member(program, review.terms, review.seat, descriptors)) as running:
        return running.run(interpreter.compiled(own, Device("cpu"), [0])(own.inputs(data)) if own else [])


def run(a, b):
    ends = {}
    for first, second in combinations(SEATS, 2):
        ends[first, second], ends[second, first] = (each.detach() for each in socket.socketpair())
    with ThreadPoolExecutor(len(SEATS)) as pool:
        return [
            pool.submit(member, seat, value, [ends[seat, other] for other in SEATS if other != seat])
            for seat, value in zip(SEATS, (a, b, None), strict=True)
        ]


@pytest.fixture
def taken(monkeypatch):
    """Each step that party 1 takes: its name, and whether it reads anything but zeros."""
    seen, take = [], steps.run

    def noting(party, number, step, arrays, own):
        if party.is_first:
            seen.append((step.name, any(array.any() for array in arrays)))
        return take(party, number, step, arrays, own)

    monkeypatch.setattr(steps, "run", noting)
    return seen


def test_version_1_of_the_format_still_runs():
    first, second, dealer = (each.result() for each in run(2.0, 3.0))
    assert [(x + y).view(np.int64).tolist() for x, y in zip(first, second, strict=True)] == [[16, 26], [1]]
    assert dealer == []


def test_a_failed_check_changes_no_step_and_after_it_only_zeros_are_read(taken):
    run(2.0, 3.0)
    names, taken[:] = [name for name, _ in taken], []
    outcomes = [type(each.exception()) for each in run(2.0**45, 3.0)]
    assert outcomes == [sy.RangeError, sy.RangeError, sy.SharingError]
    assert [name for name, _ in taken] == names
    assert not any(reads for _, reads in taken[names.index("multiply") + 1 :])


def test_an_input_past_its_bound_fails_every_member_at_the_end(taken):
    first, second, dealer = (each.exception() for each in run(2.0, 2.0**60))
    assert "beyond the public bound" in str(second)
    assert str(first) == str(dealer) == "the joint program failed at party 2, whose owner can see why"
    assert taken[-1][0] == "open"
