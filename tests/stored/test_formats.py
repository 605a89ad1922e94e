"""What each version of each format stored must open in every later release. The files here are never regenerated."""

import contextlib
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

import syftnode as sy
from syftnode.node.state import StateFolder, datasets, users
from syftnode.protocol.url import Link
from tests.support import site, write_table

STORED = Path(__file__).parent / "1"
ROWS = torch.tensor([[30.0, 70], [60, 80], [45, 90], [20, 55]])


def test_a_plan_file():
    assert sy.Plan.load(STORED / "linear.plan")(torch.ones(3, 2)).tolist() == [[6]] * 3


def trained(worker, dataset, **options):
    model = nn.Linear(2, 2)
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    config = sy.TrainConfig(optimizer_args={"lr": 1e-3}, shuffle=False)
    sy.fit(model, [worker], dataset, config, rounds=2, seed=0, strategy=sy.FedAvgM(), progress=False, **options)
    return model.state_dict()


def test_a_state_folder_and_a_checkpoint(tmp_path):
    copy = shutil.copytree(STORED, tmp_path / "copy")
    token = (copy / "token").read_text().strip()
    with site(copy / "state") as node, sy.connect(Link.parse(node.link)._replace(token=token).url()) as ada:
        assert (ada.id, ada.user) == ("stored", "ada")
        (ward,) = ada.search("#ward")
        assert (ward.columns, ward.classes, ward.budget) == (["age", "weight"], ["no", "yes"], 0.75)
        assert ward.mock.data.tolist() == [[1, 2]]
        assert ada.datasets["open"].data.get().equal(ROWS)
        assert ada.search("#shared")[0].tolist() == [0, 1, 2]

        done, pending, _ = ada.requests.values()
        assert done.result(0).equal(ROWS.mean(0))
        assert node.approve_twice(pending) == {"scaled": 745}
        resumed = trained(ada, "ward", checkpoint=copy / "checkpoint.safetensors", approval_timeout=0)
        torch.testing.assert_close(resumed, trained(ada, "open"))
        assert node.run("audit", "--json")[0]["action"] == "add dataset"

        # The owner's link of that time could not approve, and still cannot.
        old = Link.parse(node.link)._replace(token=StateFolder(copy / "state").setting("owner_client_token"))
        with sy.connect(old.url()) as owner:
            assert owner.user == "owner"
        with pytest.raises(sy.SyftError, match="for the node's owner"):
            sy.connect(old._replace(path="/owner").url())


def test_a_state_folder_of_format_2(tmp_path):
    with contextlib.closing(StateFolder(shutil.copytree(STORED.parent / "2" / "state", tmp_path / "state"))) as state:
        assert [tuple(row) for row in state.rows("SELECT round, loss < 1 FROM rounds")] == [(2, 1)]
        assert users.Keyring(state).user((STORED / "token").read_text().strip()).name == "ada"
        assert datasets.hosted(state).keys() == {"open", "ward"}


@pytest.mark.parametrize("version", ["2", "3"])
def test_budgets_labels_and_a_private_run_under_way(tmp_path, version):
    """Of a budget of 3, a query took 0.5, and a run of epsilon 1 has had one round of three."""
    copy = shutil.copytree(STORED.parent / version / "budgets", tmp_path / "copy")
    token = (copy / "token").read_text().strip()
    with site(copy / "state") as node, sy.connect(Link.parse(node.link)._replace(token=token).url()) as ada:
        coded, texts = ada.datasets["coded"], ada.datasets["texts"]
        assert (coded.labels, coded.classes) == ([1, 2], [])
        assert [name for name in texts.classes if not name.startswith("(rare")] == ["a", "c"]
        counts = node.approve_twice((texts.targets[:, None] == torch.arange(3).send(ada)).sum(0).request("counts"))
        assert [counts[texts.classes.index(name)] for name in "ac"] == [19, 19]
        assert coded.budget == pytest.approx(1.5 if version == "2" else 1.845, abs=1e-3)

        options = {"seed": 0, "dp": sy.DP(1), "checkpoint": copy / "checkpoint.safetensors", "approval_timeout": 0}
        assert len(sy.fit(nn.Linear(2, 3), [ada], "coded", rounds=3, progress=False, **options).rounds) == 3
        assert coded.budget == 1.5 if version == "2" else 1.5 <= coded.budget < 1.6

        # A dataset that was removed had spent 0.75, and required differential privacy.
        for name, file in (("gone", write_table(copy / "t.csv", ROWS, "abab")), ("renamed", copy / "gone.csv")):
            node.run("data", "add", name, file, "--target", "label", "--epsilon", 1)
            (listed,) = (each for each in node.run("data", "list", "--json") if each["name"] == name)
            assert (listed["epsilon_left"], listed["require"]) == (0.25, ["dp"])
