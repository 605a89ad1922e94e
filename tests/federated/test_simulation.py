"""`sy.simulate` runs the rounds of `sy.fit`, in this process or on Dask."""

import pytest
import torch
from torch import nn

import syftnode as sy
from tests.support import made_up_table

DATA, TARGETS, _ = made_up_table(0, rows=1000)
CONFIG = sy.TrainConfig(optimizer_args={"lr": 0.2}, batch_size=32)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Dropout(0.1), nn.Linear(8, 2))


def simulated(**options):
    model = network()
    run = sy.simulate(model, DATA, TARGETS, CONFIG, **{"rounds": 3, "seed": 1, "progress": False, **options})
    return model, run


def same_bits(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)


def test_it_gives_the_bits_that_workers_give():
    parts, model = sy.split_iid(len(DATA), 3, seed=4), network()
    workers = [
        sy.VirtualWorker(id=f"site-{n}", datasets={"d": (DATA[rows], TARGETS[rows])}) for n, rows in enumerate(parts)
    ]
    sy.fit(model, workers, "d", CONFIG, rounds=3, seed=1, progress=False)
    same_bits(simulated(split=parts)[0], model)


@pytest.mark.parametrize("split", ["iid", "dirichlet", "label"])
def test_every_split_learns(split):
    model, run = simulated(split=split, sites=6, rounds=8, labels_per_site=1)
    assert run.rounds[-1].rows == len(DATA)
    assert (model.eval()(DATA).argmax(1) == TARGETS).double().mean() > 0.85


def test_a_thousand_sites():
    _, run = simulated(sites=1000, rounds=1, sample=0.3)
    assert (len(set(run.rounds[0].participants)), run.rounds[0].rows) == (300, 300)


def test_a_stopped_simulation_goes_on_from_its_checkpoint(tmp_path):
    options = {"sites": 5, "sample": 3, "rounds": 5}
    simulated(**options, strategy=sy.FedAdam(), checkpoint=tmp_path / "c", callbacks=[lambda done, _: done.number < 2])
    resumed, run = simulated(**options, strategy=sy.FedAdam(), checkpoint=tmp_path / "c")
    same_bits(resumed, simulated(**options, strategy=sy.FedAdam())[0])
    assert len(run.rounds) == 5
    (tmp_path / "c").write_text("something else")
    with pytest.raises(sy.TrainingError, match="is not a checkpoint"):
        simulated(checkpoint=tmp_path / "c")


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_bits():
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "processes": True, "dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        for options in ({"strategy": sy.Scaffold()}, {"secure": True}):
            same_bits(simulated(sites=6, dask=client, **options)[0], simulated(sites=6, **options)[0])
