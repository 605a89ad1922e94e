"""A spec and a round's request, as they arrive from a client that may send anything."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import syftnode as sy
from syftnode import serde
from syftnode.datasets.row_source import RowSource
from syftnode.privacy.secure_sum import Keys
from syftnode.training.descent import LocalSettings
from syftnode.training.rows import Rows
from syftnode.training.site import Site
from syftnode.training.spec import TrainingSpec
from syftnode.training.trainer import Trainer
from syftnode.training.updates import StateKeys

KEYS = Keys.from_secret(b"a")
ROUND = {"state": {"weight": torch.zeros(2, 5)}, "terms": {}, "index": 0, "seed": 0}


@pytest.fixture(scope="module")
def spec():
    plan, settings = sy.Plan.from_module(nn.Linear(5, 2), torch.zeros(2, 5)), LocalSettings(optimizer_args={"lr": 1})
    participants = {"a": KEYS.public, "b": bytes(32)}
    return TrainingSpec(
        "d", plan, "cross_entropy", None, StateKeys(("weight",)), settings, True, 2, "r", participants, "a"
    )


def test_both_ends_agree_on_its_hash_though_a_float_is_written_as_an_int(spec):
    value = spec.to_value() | {"dp": {"epsilon": 2, "clip": 1}, "columns": ["x", "y"]}
    sent = replace(spec, dp=sy.DP(2, clip=1), columns=("x", "y"))
    assert TrainingSpec.from_value(serde.deserialize(serde.serialize(value))).agreement == sent.agreement


@pytest.mark.parametrize(
    "change",
    [
        {"dataset": "d" * 201},
        {"model": None},
        {"loss": 7},
        {"loss": None},
        {"transform": "flip"},
        {"layout": {"parameters": ["weight"]}},
        {"layout": {"parameters": [["weight"]], "buffers": []}},
        {"layout": {"parameters": ["absent"], "buffers": []}},
        {"settings": {"batchsize": 1}},
        {"dp": {"epsilon": 1, "noise": 1}},
        {"trains": 1},
        {"trains": False},
        {"rounds": True},
        {"participants": {"a": b"short"}},
        {"participants": {"a": "A" * 43 + "="}},
        {"participants": {"a": bytes(32), "b": bytes(32)}},
        {"site": "c"},
        {"columns": "xy"},
        {"classes": [1]},
        {"threshold": 3},
        {"cutoff": float("nan")},
        {"class_axis": -1},
        {"ignored": [2**63]},
        {"loss_weight": 0.5},
        {"more": 1},
    ],
    ids=str,
)
def test_a_malformed_spec_is_refused(spec, change):
    with pytest.raises(sy.TrainingError):
        TrainingSpec.from_value(spec.to_value() | change)


@pytest.mark.parametrize(
    "change",
    [
        {"state": {"weight": [0.0]}},
        {"state": {"weight": torch.zeros(5, 2)}},
        {"terms": {"mu": 1}},
        {"terms": {"proximal": -1}},
        {"terms": {"normalize": "yes"}},
        {"terms": {"control": {"weight": torch.zeros(2, 5)}}},
        {"index": -1},
        {"seed": 2**63},
        {"sealed": "text"},
        {"sealed": b"forged"},
        {"previous": 1},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_malformed_round_is_refused(spec, change):
    rows = Rows(RowSource.of(torch.ones(4, 5), torch.zeros(4, dtype=torch.int64)))
    site = Site(spec, KEYS, lambda part: Trainer(part, rows))
    site.answer("round", ROUND)
    assert list(site.answer("collect", None)) == ["count", "changes", "extras", "loss", "sealed"]
    with pytest.raises(sy.TrainingError):
        site.answer("round", ROUND | change)
