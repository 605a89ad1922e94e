"""Ordinary uses that would go wrong in silence, or only after an approval."""

import copy
import pickle

import pytest
import torch
from torch import nn

import syftnode as sy
from syftnode.federated.site_client import NodeSiteClient
from syftnode.training.privacy import DP
from tests.support import made_up_table

DATA, TARGETS, _ = made_up_table(0, rows=129)


@pytest.fixture
def site():
    return [sy.VirtualWorker(id="a", datasets={"d": (DATA + 50, TARGETS)})]


def fit(model, nodes, rounds=3, dp=None, **config):
    return sy.fit(
        model, nodes, "d", sy.TrainConfig(optimizer_args={"lr": 0.3}, **config), rounds, dp=dp, progress=False
    )


def test_a_copy_of_a_model_is_evaluated_with_its_transform(site):
    model = nn.Linear(5, 2)
    fit(model, site, transform=lambda x: x - 50)
    expected = (model(DATA).argmax(1) == TARGETS).double().mean().item()
    assert sy.evaluate(copy.deepcopy(model), site, "d").accuracy == pytest.approx(expected)
    with pytest.raises(sy.TrainingError, match="pass the config"):
        sy.evaluate(pickle.loads(pickle.dumps(model)), site, "d")


def test_frozen_normalisation_uses_its_running_statistics_in_training(site):
    model = nn.Sequential(nn.BatchNorm1d(5), nn.Linear(5, 2))
    model[0].running_mean.fill_(49)
    expected = copy.deepcopy(model)
    fit(model, site, rounds=1, frozen=["0"], batch_size=200)
    nn.functional.cross_entropy(expected.eval()(DATA + 50), TARGETS).backward()
    torch.testing.assert_close(model[1].weight, expected[1].weight - 0.3 * expected[1].weight.grad)
    assert model[0].training
    assert not model.eval()[0].training


@pytest.mark.parametrize(
    ("model", "options", "way_out"),
    [
        (nn.Linear(5, 1), {}, "bce_with_logits"),
        (nn.Linear(5, 2), {"loss": nn.CrossEntropyLoss(reduction="sum")}, "reduction='mean'"),
        (nn.Linear(5, 2), {"loss": nn.CrossEntropyLoss(torch.tensor([1.0, 50])), "dp": DP(1)}, "class weights"),
        (nn.Sequential(nn.BatchNorm1d(5), nn.Linear(5, 2)), {}, "drop_last=True"),
    ],
)
def test_it_is_refused_before_any_job_is_filed(site, monkeypatch, model, options, way_out):
    monkeypatch.setattr(NodeSiteClient, "open", lambda *_: pytest.fail("a job was filed"))
    with pytest.raises(sy.TrainingError, match=way_out):
        fit(model, site, **options)


def test_a_resumed_private_run_keeps_the_noise_of_the_whole_run(site, tmp_path, monkeypatch):
    jobs, file = [], NodeSiteClient.open
    monkeypatch.setattr(NodeSiteClient, "open", lambda link, job, why: (jobs.append(job), file(link, job, why))[1])
    options = {"dp": DP(3, noise_multiplier=5), "checkpoint": tmp_path, "progress": False}
    for stop in (3, 4):
        run = sy.fit(
            nn.Linear(5, 2), site, "d", rounds=4, callbacks=[lambda done, _, stop=stop: done.number < stop], **options
        )
    assert ([job.rounds for job in jobs], len(run.rounds)) == ([4, 4], 4)


def test_a_checkpoint_is_refused_for_other_data(site, tmp_path):
    options = {"rounds": 1, "seed": 0, "progress": False}
    sy.simulate(nn.Linear(5, 2), DATA, TARGETS, checkpoint=tmp_path / "simulated", **options)
    with pytest.raises(sy.TrainingError, match="a simulation with other data"):
        sy.simulate(nn.Linear(5, 2), -DATA, TARGETS, checkpoint=tmp_path / "simulated", **options)
    sy.fit(nn.Linear(5, 2), site, "d", checkpoint=tmp_path / "real", **options)
    fewer = [sy.VirtualWorker(id="a", datasets={"d": (DATA[:50], TARGETS[:50])})]
    with pytest.raises(sy.TrainingError, match="when site 'a' had other data"):
        sy.fit(nn.Linear(5, 2), fewer, "d", checkpoint=tmp_path / "real", **options)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"seed": 1}, "with seed=0, and this run has seed=1"),
        ({"config": sy.TrainConfig(batch_size=8)}, "with batch_size=64, and this run has batch_size=8"),
        ({"config": sy.TrainConfig(nn.CrossEntropyLoss())}, "with another loss"),
        ({"config": sy.TrainConfig(transform=lambda x: x - 50)}, "with another transform"),
        ({"config": sy.TrainConfig(frozen=["bias"])}, "when other parameters were frozen"),
        ({"model": nn.Linear(5, 3)}, "for another model"),
        ({"rounds": 1}, "already has 2 rounds"),
    ],
)
def test_a_refused_checkpoint_names_what_differs(site, tmp_path, change, said):
    options = {"model": nn.Linear(5, 2), "nodes": site, "dataset": "d", "rounds": 2, "seed": 0, "progress": False}
    sy.fit(**options, checkpoint=tmp_path)
    with pytest.raises(sy.TrainingError, match=said):
        sy.fit(**options | change, checkpoint=tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        {"rows": 1},
        {"loss": "low"},
        {"accuracy": 1.5},
        {"accuracy": float("nan")},
        {"weight": float("nan")},
        {"scored": float("inf")},
        {"confusion": -torch.ones(2, 2)},
        {"confusion": [[1]]},
        {"more": 1},
    ],
)
def test_malformed_metrics_are_refused(site, monkeypatch, change):
    step = NodeSiteClient.step
    monkeypatch.setattr(NodeSiteClient, "step", lambda *call: step(*call) | change)
    with pytest.raises(sy.ProtocolError, match="metrics are malformed"):
        sy.evaluate(nn.Linear(5, 2), site, "d")


@pytest.mark.parametrize(
    "change",
    [
        lambda order: {"state": {name: value + 1 for name, value in order["state"].items()}},
        lambda order: {"seed": 1},
        lambda order: {"sealed": None},
        lambda order: {"sealed": None, "previous": ""},
    ],
)
def test_a_secure_sum_fails_if_one_site_is_treated_unlike_the_others(monkeypatch, change):
    sites, step = [sy.VirtualWorker(id=name, datasets={"d": (DATA, TARGETS)}) for name in "abc"], NodeSiteClient.step

    def singling_out(link, name, given):
        is_target = (link.name, name) == ("a", "round") and given["index"] == 1
        return step(link, name, given | change(given) if is_target else given)

    monkeypatch.setattr(NodeSiteClient, "step", singling_out)
    with pytest.raises(sy.TrainingError, match="round 2") as failure:
        sy.fit(nn.Linear(5, 2), sites, "d", rounds=2, strategy=sy.Scaffold(), secure=True, progress=False)
    assert len(failure.value.run.rounds) == 1
