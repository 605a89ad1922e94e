"""A gap is filled or dropped as the scientist says, and the model is then plain torch's; or else nothing is filed."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import syftnode as sy
from syftnode.protocol.job_calls import FileJob, WithValue
from tests.support import approving, cli, site

COLUMNS = ["a", "b", "c"]


def frame(seed):
    draw = np.random.default_rng(seed)
    table = pd.DataFrame(draw.normal(size=(40, 3)).astype(np.float32), columns=COLUMNS)
    table["label"], table["y"] = np.where(table.a > 0, "yes", "no"), table.a * 2
    if seed:  # The other site has no gap, and so its labels are int64.
        table.loc[5, "b"] = table.loc[[7, 8], "c"] = table.loc[9, ["label", "y"]] = None
    return table[["c", "label", "b", "a", "y"]] if seed else table


POOLED = pd.concat([frame(0), frame(1)])


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("gaps") for _ in range(2)]
    for seed, folder in enumerate(folders):
        frame(seed).to_csv(folder / "t.csv", index=False)
        frame(seed).dropna(subset="y").to_csv(folder / "labelled.csv", index=False)
        for name, file, *flags in (
            ("classes", "t", "--target", "label", "--drop", "y"),
            ("values", "t", "--target", "y"),
            ("labelled", "labelled", "--target", "label", "--drop", "y"),
            ("both", "t", "--target", "ay"[seed], "--target", "ya"[seed]),
        ):
            cli("data", "add", name, folder / f"{file}.csv", *flags, "--state", folder / "state")
    with (
        site(folders[0] / "state", "--id", "full") as first,
        site(folders[1] / "state", "--id", "gappy") as second,
        first.connect("ann") as a,
        second.connect("ann") as b,
        approving([first, second]) as seen,
    ):
        yield [a, b], seen


def tensors(table, target):
    targets = (
        torch.tensor(table.y.to_numpy(np.float32))
        if target == "y"
        else torch.tensor((table.label == "yes").values).long()
    )
    return torch.tensor(table[COLUMNS].to_numpy(np.float32)), targets


def masked(output, target):
    return torch.where(target.isnan(), 0, output.squeeze(1) - target.nan_to_num()).square().mean()


@pytest.mark.parametrize(
    ("dataset", "options", "prepared"),
    [
        ("classes", {"dropna": True}, POOLED.dropna()),
        ("classes", {"dropna": True, "fillna": {"B": 0.5}}, POOLED.fillna({"b": 0.5}).dropna()),
        ("labelled", {"fillna": pd.Series({"b": 1, "c": -1})}, POOLED.dropna(subset="y").fillna({"b": 1, "c": -1})),
        ("labelled", {"transform": torch.nan_to_num}, POOLED.dropna(subset="y").fillna(0)),
        ("values", {"fillna": 2, "loss": masked}, POOLED.fillna({"b": 2, "c": 2})),
    ],
)
def test_a_round_and_an_evaluation_equal_plain_torchs(sites, dataset, options, prepared):
    torch.manual_seed(0)
    model, loss = nn.Linear(3, 1 if dataset == "values" else 2), options.get("loss", F.cross_entropy)
    plain, (data, targets) = copy.deepcopy(model), tensors(prepared, "y" if dataset == "values" else "label")
    config = sy.TrainConfig(optimizer_args={"lr": 0.5}, batch_size=100, **options)
    run = sy.fit(model, sites[0], dataset, config, rounds=1, progress=False)
    loss(plain(data), targets).backward()
    torch.optim.SGD(plain.parameters(), lr=0.5).step()
    torch.testing.assert_close(model.state_dict(), plain.state_dict())
    found = sy.evaluate(model, sites[0], dataset)
    assert (run.rounds[0].rows, found.rows) == (len(data), len(data))
    assert found.loss == pytest.approx(loss(plain(data), targets).item(), rel=1e-5)


@pytest.mark.parametrize(
    ("dataset", "options", "cause"),
    [
        ("labelled", {}, r"missing values .* in 'b', 'c'.*dropna=True.*fillna"),
        ("labelled", {"fillna": {"b": 0}}, "in 'c';"),
        ("labelled", {"fillna": {"d": 0}}, "fillna names 'd'"),
        ("labelled", {"transform": lambda x: (x > 0).float()}, "missing values"),
        ("labelled", {"transform": lambda x: x * x.isnan()}, "missing values"),
        ("classes", {"fillna": 0}, "no target.*dropna=True"),
        ("values", {"fillna": 0, "loss": lambda output, target: (output[:, 0] * (target > 0)).mean()}, "no target"),
        ("both", {"dropna": True, "loss": "mse"}, r"differ in their targets.*\['a', 'y'\].*\['y', 'a'\]"),
    ],
)
@pytest.mark.parametrize("run", [sy.fit, sy.evaluate])
def test_otherwise_nothing_is_filed(sites, dataset, options, cause, run):
    nodes, _ = sites
    filed = [len(node.requests) for node in nodes]
    with pytest.raises((sy.TrainingError, sy.DatasetError), match=cause):
        run(nn.Linear(3, 2), nodes, dataset, sy.TrainConfig(**options), columns=None if dataset == "both" else COLUMNS)
    assert [len(node.requests) for node in nodes] == filed


def test_columns_with_no_gap_need_nothing(sites):
    assert sy.fit(nn.Linear(1, 2), sites[0], "labelled", rounds=1, columns=["a"], progress=False).rounds[0].rows == 79


def test_the_node_refuses_a_client_that_does_not_check(sites, monkeypatch):
    node, sent = sites[0][1], []
    ask = node.channel.ask
    monkeypatch.setattr(node.channel, "ask", lambda message: sent.append(message) or ask(message))
    sy.fit(nn.Linear(3, 2), [node], "labelled", sy.TrainConfig(fillna=0), rounds=1, progress=False)
    job = next(each for each in sent if isinstance(each, WithValue) and isinstance(each.call, FileJob))
    with pytest.raises(sy.TrainingError, match="missing values"):
        ask(job._replace(value=job.value | {"fillna": None}))


@pytest.mark.parametrize("dp", [None, sy.DP(1)])
def test_one_gap_in_an_array_is_enough(dp):
    data, targets = torch.randn(100, 2), torch.zeros(100, dtype=torch.int64)
    data[3, 1] = torch.nan
    options = {"rounds": 1, "progress": False, "dp": dp}
    with sy.VirtualWorker(datasets={"t": (data, targets)}) as node:
        for run in (
            lambda config: sy.fit(nn.Linear(2, 2), [node], "t", config, **options),
            lambda config: sy.simulate(nn.Linear(2, 2), data, targets, config, sites=2, **options),
        ):
            with pytest.raises(sy.TrainingError, match="missing values"):
                run(None)
            assert run(sy.TrainConfig(dropna=True)).rounds[0].rows == (100 if dp else 99)
            assert run(sy.TrainConfig(transform=lambda x: x[:, :1].repeat(1, 2))).rounds[0].rows == 100
