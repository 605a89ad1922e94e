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
        assert found.wrong + found.failed == [], name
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


def _broken(x):
    return x.no_such_attribute


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize(
    ("rule", "report"),
    [
        (None, None),
        (lambda x: x * -1 + 0.5, "WRONG neg"),
        (lambda x: x * -1 + 0.05, "WRONG neg"),
        (_broken, "FAILED neg"),
    ],
)
@pytest.mark.parametrize("kind", ["fixed", "shared fixed"])
def test_a_planted_fault_fails_the_sweep(capsys, monkeypatch, kind, rule, report):
    monkeypatch.setattr(sweep_kinds.gc, "freeze", lambda: None)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    if rule:
        monkeypatch.setitem(sy.FixedPrecisionTensor.operators, torch.ops.aten.neg.default, rule)
    status = sweep_kinds.main(["neg", "--kind", kind])
    printed = capsys.readouterr().out
    assert status == (rule is not None)
    assert f"| {kind} | {'0 | 0 | 0 | 0 | 1' if rule else '1 | 0 | 0 | 0 | 0'} |" in printed
    assert report is None or report in printed


def test_the_sweep_notices_a_result_in_another_order():
    with mock.patch("syftnode.tensors.fixed.tensor.laid_out_as_by_torch", lambda *call: call[-1]):
        assert any("order in memory" in each for each in check_kind("flip", "fixed", 3).wrong)


def test_the_sweep_notices_a_view_that_is_a_copy():
    with mock.patch.dict(
        sy.FixedPrecisionTensor.operators, {torch.ops.aten.t.default: lambda x: x.transpose(0, -1) * 1}
    ):
        assert any(each.startswith("aliasing") for each in check_kind("t", "fixed", 3).wrong)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_crash_is_blamed_on_its_own_entry():
    found = dict(sweep_kinds.in_batches(["good", "bad"], lambda name: os._exit(9) if name == "bad" else [], 1))
    assert (found["good"], found["bad"][0].wrong) == ([], ["the process ended with status 9"])
