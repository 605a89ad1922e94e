"""Each example learns on one approval for its training, and a full-batch round on its nodes is plain torch's."""

import dataclasses
import importlib
import re
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch.nn import functional as F

import syftnode as sy
from tests.federated.cohorts import STEP, assert_same, fit, stepped


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "training")
    return importlib.import_module


def printed(capsys, label):
    return float(re.search(rf"{label}: (\S+)", capsys.readouterr().out)[1])


def test_a_table_with_a_sweep(load, capsys):
    example = load("table")
    with load("hospitals").running(example.export) as (nodes, approvals):
        features = example.main(nodes)
        assert approvals == {"study": 1, "training": 1}
        assert printed(capsys, "Test AUC of the best") > 0.52  # The split is each node's secret, so it varies.
        rows, model = pd.concat(map(example.patients, range(2))), example.make_model(features)
        x, y = features.transform(rows), torch.tensor(rows.cens.to_numpy()).float()
        expected = stepped(model, lambda model: F.binary_cross_entropy_with_logits(model(x)[:, 0], y))
        fit(model, sy.Table(nodes, "trial"), example.config(features, 0.5, 1000))
    assert_same(model, expected)


def test_images_with_a_u_net(load, capsys):
    example = load("images")
    model, own = example.UNet(), []
    for number in range(2):
        images, masks = map(torch.from_numpy, example.scans(number))
        own.append(stepped(model, lambda m: F.cross_entropy(m(images[:, None] / 255), masks.long())).state_dict())  # noqa: B023
    shared = [name for name in own[0] if ".1." not in name]
    expected = {name: each.clone() for name, each in model.state_dict().items()}
    expected |= {name: (own[0][name] + own[1][name]) / 2 for name in shared}
    with load("hospitals").running(example.export) as (nodes, approvals):
        example.main(nodes)
        assert approvals == {"training": 1}
        assert printed(capsys, "Dice") > 0.8
        config = dataclasses.replace(example.CONFIG, augment=None, optimizer="sgd", epochs=1, **STEP)
        fit(model, sy.Table(nodes, "lesions"), config)
    torch.testing.assert_close(model.state_dict(), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.slow  # It downloads the model.
@pytest.mark.timeout(900)
def test_notes_with_distilbert_and_lora(load, capsys):
    example = load("notes")
    tokenizer = example.AutoTokenizer.from_pretrained(example.NAME)
    texts, courses = zip(*example.notes(0), *example.notes(1), strict=True)
    tokens = tokenizer(list(texts), padding=True, return_tensors="pt")
    model = example.make_model(dropout=0, attention_dropout=0, seq_classif_dropout=0)
    labels = torch.tensor([course == "worse" for course in courses]).long()
    expected = stepped(model, lambda model: model(**tokens, labels=labels).loss)
    with load("hospitals").running(example.export) as (nodes, approvals):
        example.main(nodes)
        assert approvals == {"training": 1}
        assert printed(capsys, "AUC") > 0.9
        config = sy.TrainConfig(inputs=sy.Tokenize("note", tokenizer, 32), target="course", **STEP)
        fit(model, sy.Table(nodes, "notes"), config)
    assert_same(model, expected)
