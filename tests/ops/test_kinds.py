"""A slice of the sweep over kinds of tensor, and proof that it notices a wrong rule."""

import os
import random
from unittest import mock

import pytest
import torch

import syftnode as sy
from tests.ops import sweep_kinds
from tests.ops.kinds import KINDS, check_kind
from tests.ops.oracle import entries

LINEAR = "add sub neg sum cat t"
INTEGER = f"{LINEAR} mul mm lt abs where argmax max.reduction_with_dim"
REAL = f"{INTEGER} mean div.no_rounding_mode sigmoid softmax nn.functional.conv2d nn.functional.avg_pool2d gather"
# Raising is never wrong, so these must also be right at least once.
PROMISED = {"fixed": REAL, "crt": REAL, "shared fixed": REAL, "shared integers": INTEGER, "paillier": "neg sum t"}


@pytest.mark.parametrize("kind", KINDS)
def test_promised_entries_are_right_and_a_sample_of_others_right_or_raising(kind):
    promised = PROMISED.get(kind, LINEAR).split()
    for name in promised + random.Random(kind).sample(sorted(entries()), 4):
        found = check_kind(name, kind, 1)
        assert found.wrong == [], name
        assert found.right or name not in promised, (name, found)


@pytest.mark.parametrize(
    ("rule", "form"),
    [
        (lambda x: x.with_child(-x.child + x.scale // 10), "call"),
        (lambda x: x.with_child(x.child.neg_()), "call, torch.float32: arguments afterwards"),
    ],
)
def test_the_sweep_notices_a_wrong_rule(rule, form):
    with mock.patch.dict(sy.FixedPrecisionTensor.operators, {torch.ops.aten.neg.default: rule}):
        assert any(each.startswith(form) for each in check_kind("neg", "fixed", 1).wrong)


def test_the_sweep_notices_a_view_that_is_a_copy():
    with mock.patch.dict(
        sy.FixedPrecisionTensor.operators, {torch.ops.aten.t.default: lambda x: x.transpose(0, -1) * 1}
    ):
        assert any(each.startswith("aliasing") for each in check_kind("t", "fixed", 3).wrong)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_crash_is_blamed_on_its_own_entry():
    found = dict(sweep_kinds.in_batches(["good", "bad"], lambda name: os._exit(9) if name == "bad" else [], 1))
    assert (found["good"], found["bad"][0].wrong) == ([], ["the process ended with status 9"])
