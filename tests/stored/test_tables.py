"""Stored datasets open with the columns and values that they had, and keep what their owners said of them."""

import contextlib
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import syftnode as sy
from syftnode.protocol.url import Link
from tests.support import CommandFailed, site


@contextlib.contextmanager
def opened(version, tmp_path):
    copy = shutil.copytree(Path(__file__).parent / version / "tables", tmp_path / "copy")
    token = (copy / "token").read_text().strip()
    with site(copy / "state") as node, sy.connect(Link.parse(node.link)._replace(token=token).url()) as ada:
        yield node, ada, copy, pd.read_csv(copy / "ward.csv")


def test_a_table_from_before_columns_had_types(tmp_path):
    """It was added with --min-cell 10, which hid a class of eight, and a query took 0.25 of its budget of 1."""
    with opened("4", tmp_path) as (node, ada, copy, frame):
        ward, array = ada.datasets["ward"], ada.datasets["array"]
        assert ward.columns == ["patient_id", "age", "dose", "crp"]
        assert ward.schema["targets"] == {"type": "category", "gaps": False, "levels": ["cold", "flu"], "rare": True}
        assert not any(ward.schema[name]["levels"] for name in ward.columns)
        data, crp, targets = node.approve(ada.request([ward.data, ward["crp"], ward.targets], "all"))
        assert data.equal(torch.tensor(frame[ward.columns].to_numpy(np.float32)))
        assert (crp.equal(data[:, 3].double()), targets.bincount().tolist()) == (True, [26, 26, 8])
        assert (ward.mock.data.shape[1], ward.mock.targets.dtype) == (4, torch.int64)
        assert (array.data.nan_to_num(9).tolist(), array.data.dtype) == ([[1, 9], [3, 4]], torch.float16)
        assert (array["targets"].tolist(), array.schema["data"]["gaps"]) == ([[1, 2], [3, 4]], True)

        # Read now, its identifier is withheld. The charges and rules follow its rows all the same.
        frame[5:].to_csv(copy / "most.csv", index=False)
        node.run("data", "add", "most", copy / "most.csv", "--target", "dx", "--epsilon", 1)
        assert (ada.datasets["most"].budget, node.run("data", "list", "--json")[1]["require"]) == (0.75, ["dp"])

        with pytest.raises(CommandFailed, match="give its --target"):
            node.run("data", "update", "ward", copy / "ward.csv")
        node.run("data", "update", "ward", copy / "ward.csv", "--target", "dx")
        assert (ada.datasets["ward"].schema["dx"]["levels"], ward.budget) == (["cold", "flu"], 0.75)


def test_typed_columns_people_a_mock_and_open_jobs(tmp_path):
    with opened("5", tmp_path) as (node, ada, copy, frame):
        ward, (by_name, job) = ada.datasets["ward"], ada.requests.values()
        assert [each["type"] for each in ward.schema.values()] == ["id", *["number"] * 3, "category", "date", "text"]
        assert (ward.people, ward.count(epsilon=1e3), ward.mock["crp"].nan_to_num().tolist()) == (30, 30, [5.5, 0])
        assert node.approve(by_name).item() == pytest.approx(frame.crp.mean(), rel=1e-15)
        assert (
            node.approve(ward["seen"].min().request("first")).item()
            == (pd.Timestamp("2024-03-01") - pd.Timestamp(0)).days
        )

        node.run("requests", "approve", job.id)
        model, config = torch.nn.Linear(3, 3), sy.TrainConfig(fillna={"crp": 1.5}, dropna=True)
        options = {"seed": 0, "checkpoint": copy / "run.safetensors", "approval_timeout": 0, "progress": False}
        assert sy.fit(model, [ada], "ward", config, rounds=1, **options).rounds[0].rows == 60

        assert "Nothing has changed" in node.run("data", "update", "ward", copy / "ward.csv")
        with node.connect("eve") as eve:
            assert list(eve.datasets) == []
