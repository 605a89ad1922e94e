"""A run on a cohort, with validation and personal layers, that was stopped after two of its three rounds."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn

import syftnode as sy
from syftnode.protocol.url import Link
from tests.support import approving, site

STORED = Path(__file__).parent / "6" / "training"
FRAME = pd.DataFrame({"age": range(30, 70), "arm": list("abba") * 10, "relapse": [0, 0, 1, 0, 1] * 8})


def trained(node, features, **options):
    model, table = nn.Linear(3, 1), sy.Table([node], "t", approval_timeout=options.pop("wait", 0))
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    config = sy.TrainConfig("bce_with_logits", inputs=features, target="relapse", local="bias", shuffle=False)
    held = {"validate": table.where("age >= 55"), "metrics": "brier", "keep": "best"}
    run = sy.fit(model, table.where("age < 55"), config, 3, seed=0, progress=False, **held, **options)
    return model, config, run


def test_features_a_job_its_personal_layers_and_a_checkpoint(tmp_path):
    copy = shutil.copytree(STORED, tmp_path / "copy")
    features, token = sy.Features.load(copy / "features.json"), (copy / "token").read_text().strip()
    assert features.transform(FRAME[:1]).tolist() == [[pytest.approx(-19.5 / FRAME.age.std()), 1, 0]]
    expected, _, whole = trained(sy.VirtualWorker(id="stored", datasets={"t": FRAME}), features)
    with site(copy / "state") as node, sy.connect(Link.parse(node.link)._replace(token=token).url()) as ada:
        model, config, run = trained(ada, features, checkpoint=copy / "checkpoint.safetensors")
        assert (run.history["val_brier"], run.best_round) == (
            pytest.approx(whole.history["val_brier"]),
            whole.best_round,
        )
        torch.testing.assert_close(model.weight, expected.weight)
        with approving([node]):
            personal = json.loads((copy / "personal.json").read_text())
            assert sy.evaluate(model, sy.Table([ada], "t"), config, personal=personal).rows == len(FRAME)
