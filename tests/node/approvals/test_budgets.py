"""What runs reserve and pay on real nodes."""

import contextlib
import itertools
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from torch import nn

import syftnode as sy
from syftnode.protocol import messages as m
from tests.federated.test_plain_torch import cox
from tests.support import approving, eventually, gone, made_up_table, site, write_table

CONFIG = sy.TrainConfig(batch_size=50)
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def hospitals(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(site(tmp_path_factory.mktemp(name) / "state", "--id", name)) for name in "abc"]


@pytest.fixture(scope="module")
def nodes(hospitals):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(hospital.connect("ann")) for hospital in hospitals]


@pytest.fixture
def host(hospitals, tmp_path):
    """Adds rows of their own to the first so many sites, under a new name."""

    def add(*options, sites=1, labels=None):
        name = f"d{next(NUMBERS)}"
        for at, hospital in enumerate(hospitals[:sites]):
            data, _, texts = made_up_table(next(NUMBERS), rows=200)
            table = write_table(tmp_path / "t.csv", data, labels(at, data) if labels else texts)
            hospital.run("data", "add", name, table, "--target", "label", *options)
        return name

    return add


def fit(nodes, name, epsilon=1, model=None, config=CONFIG, **options):
    options = {"rounds": 2, "progress": False, "approval_timeout": 0, "dp": epsilon and sy.DP(epsilon), **options}
    return sy.fit(model or nn.Linear(5, 2), nodes, name, config, **options)


def left(nodes, name):
    return [node.datasets[name].budget for node in nodes]


def test_at_least_eight_jobs_of_epsilon_1_fit_a_budget_of_3_and_then_it_ends(nodes, host):
    name, history = host("--epsilon", 3), [3]
    with pytest.raises(sy.BudgetError, match="ask the owner for more budget"):  # noqa: PT012
        for _ in range(14):
            fit(nodes[:1], name)
            history += left(nodes[:1], name)
    assert len(history) > 8
    assert history == sorted(set(history), reverse=True)
    assert left(nodes[:1], name) == history[-1:]


@pytest.mark.parametrize("checkpoint", [False, True])
def test_nobody_pays_if_one_site_cannot_afford_the_run(nodes, host, tmp_path, checkpoint):
    name = host("--epsilon", 3, sites=3)
    nodes[2].datasets[name].count(epsilon=2.5)
    with pytest.raises(sy.BudgetError, match="site 'c' cannot take part"):
        fit(nodes, name, checkpoint=tmp_path if checkpoint else None)
    assert left(nodes, name) == [3, 3, 0.5]


def test_a_run_holds_its_whole_cost_and_pays_for_the_rounds_that_it_began(nodes, host):
    name, during = host("--epsilon", 3), []

    def stop(record, model):
        during.extend(left(nodes[:1], name))
        with pytest.raises(sy.BudgetError, match=r"has some reserved.*withdraw"):
            nodes[0].datasets[name].count(epsilon=1.5)
        return False

    fit(nodes[:1], name, 2, rounds=100, callbacks=[stop])
    assert 1 <= during[0] < 1.2
    assert 2.5 < left(nodes[:1], name)[0] < 3


def test_the_filters_stay_as_the_first_job_fixed_them(hospitals, nodes, host):
    name, during = host("--epsilon", 3), []

    def meanwhile(record, model):
        before = left(nodes[:1], name)[0]
        hospitals[0].run("data", "set", name, "--epsilon", 3.02 + record.number / 100)
        during.append(left(nodes[:1], name)[0] - before)

    fit(nodes[:1], name, dp=sy.DP(2.8, delta=1e-4), callbacks=[meanwhile])
    assert during == pytest.approx([0.03, 0.01])


def test_closing_a_job_during_its_round_pauses_nothing(hospitals, nodes, host):
    name = host("--epsilon", 3)

    def close():
        def begun():
            listed = hospitals[0].run("requests", "list", "--json")
            return [each["id"] for each in listed if name in each["datasets"] and each["rounds_used"]]

        with sy.connect(links[0]) as second:
            second.channel.ask(m.CloseJob(eventually(begun, 120)[0], False))

    links, closer = [hospitals[0].run("invite", "twice")], threading.Thread(target=close)
    closer.start()
    with sy.connect(links[0]) as first, pytest.raises(sy.TrainingError, match="closed during this step"):
        fit([first], name, config=sy.TrainConfig(epochs=10**5))
    closer.join()
    assert not any(each["paused"] for each in hospitals[0].run("data", "list", "--json"))


VANISHING = """
import os, sys, torch, syftnode as sy
node = sy.connect(sys.argv[1])
sy.fit(torch.nn.Linear(5, 2), [node], sys.argv[2], rounds=100, dp=sy.DP(2), approval_timeout=0,
       callbacks=[lambda *_: os._exit(7)])
"""


def test_what_a_vanished_client_had_reserved_comes_back(tmp_path):
    data, _, labels = made_up_table(0, rows=200)
    with site(tmp_path / "state", "--lease", "1") as node:
        node.run("data", "add", "d", write_table(tmp_path / "t.csv", data, labels), "--target", "label", "--epsilon", 3)
        command = [sys.executable, "-c", VANISHING, node.run("invite", "ann"), "d"]
        assert subprocess.run(command, timeout=150, capture_output=True).returncode == 7
        eventually(lambda: 2.5 < node.run("data", "list", "--json")[0]["epsilon_left"] < 3, 60)


def test_a_killed_idle_process_costs_nothing_and_the_run_goes_on(hospitals, nodes, host):
    killed, unharmed = host("--epsilon", 3), host("--epsilon", 3)

    def kill(record, model):
        process = max(hospitals[0].workers(), key=lambda process: process.create_time())
        process.kill()
        eventually(lambda: gone([process]))

    assert len(fit(nodes[:1], killed, rounds=3, callbacks=[kill]).rounds) == 3
    fit(nodes[:1], unharmed, rounds=3)
    listed = {each["name"]: each for each in hospitals[0].run("data", "list", "--json")}
    assert (listed[killed]["paused"], listed[killed]["epsilon_left"]) == (False, listed[unharmed]["epsilon_left"])


def test_six_runs_of_one_user_take_turns(hospitals, host):
    name, link, runs = host("--epsilon", 3), hospitals[0].run("invite", "busy"), []
    together = threading.Barrier(6, timeout=150)

    def run():
        with sy.connect(link) as node:
            runs.append(fit([node], name, rounds=3, callbacks=[lambda *_: together.wait()]))

    threads = [threading.Thread(target=run) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [len(each.rounds) for each in runs] == [3] * 6


def test_a_mistake_is_refused_by_the_node_too_and_costs_nothing(hospitals, nodes, host, monkeypatch, tmp_path):
    monkeypatch.setattr("syftnode.training.rehearsal.Rehearsal.check", lambda _: None)  # as a client that does not look
    name = host("--epsilon", 3, labels=lambda _, data: [str(1 + int(row[0] > 0)) for row in data])
    assert nodes[0].datasets[name].labels == [1, 2]
    with pytest.raises(sy.DatasetError, match=r"the labels \[1, 2\]"):
        fit(nodes[:1], name)
    data = made_up_table(next(NUMBERS), rows=200)[0]
    np.savez(tmp_path / "survival.npz", data=data, targets=torch.stack([data[:, 0].exp(), data[:, 1] > 0], 1))
    hospitals[0].run("data", "add", "survival", tmp_path / "survival.npz", "--epsilon", 3)
    with pytest.raises(sy.TrainingError, match="Cox"):
        fit(nodes[:1], "survival", model=nn.Linear(5, 1), config=sy.TrainConfig(cox))
    assert left(nodes[:1], name) + left(nodes[:1], "survival") == [3, 3]
    assert len(fit(nodes[:1], name, classes=[1, 2]).rounds) == 2


def test_labels_too_rare_to_check_are_not_turned_into_noise(nodes, host):
    name = host("--epsilon", 3, labels=lambda _, data: list(map(str, range(len(data)))))
    assert nodes[0].datasets[name].labels == []
    with pytest.raises(sy.DatasetError, match="too rare to be listed"):
        fit(nodes[:1], name)
    assert len(fit(nodes[:1], name, model=nn.Linear(5, 1), config=sy.TrainConfig("mse")).rounds) == 2


def test_gaps_are_not_turned_into_noise(hospitals, nodes, tmp_path):
    data, targets, _ = made_up_table(next(NUMBERS), rows=200)
    data[::2, 3] = torch.nan
    np.savez(tmp_path / "gaps.npz", data=data, targets=targets)
    hospitals[0].run("data", "add", "gaps", tmp_path / "gaps.npz", "--epsilon", 3)
    with pytest.raises(sy.TrainingError, match="nan_to_num"):
        fit(nodes[:1], "gaps")
    assert left(nodes[:1], "gaps") == [3]
    assert len(fit(nodes[:1], "gaps", config=sy.TrainConfig(transform=torch.nan_to_num)).rounds) == 2


def test_tokens_past_the_end_of_an_embedding_are_not_turned_into_noise(hospitals, nodes, tmp_path):
    tokens = np.random.default_rng(0).integers(0, 12, (200, 3))
    np.savez(tmp_path / "tokens.npz", data=tokens, targets=tokens[:, 0] % 2)
    hospitals[0].run("data", "add", "tokens", tmp_path / "tokens.npz", "--epsilon", 3)

    def model(entries):
        return nn.Sequential(nn.Embedding(entries, 2), nn.Flatten(), nn.Linear(6, 2))

    with pytest.raises(sy.TrainingError, match="from 0 to 11"):
        fit(nodes[:1], "tokens", model=model(8))
    assert left(nodes[:1], "tokens") == [3]
    assert len(fit(nodes[:1], "tokens", model=model(12)).rounds) == 2


def test_a_rare_label_is_never_shown_and_still_trains_as_its_class(hospitals, nodes, host):
    def labels(at, data):
        return ["Ebola" if row < (2, 90)[at] else ("cold", "flu")[row % 2] for row in range(len(data))]

    name = host("--epsilon", 3, sites=2, labels=labels)
    dataset, model = nodes[0].datasets[name], nn.Linear(5, 3)
    assert (dataset.classes[:2], len(dataset.classes)) == (["cold", "flu"], 3)
    assert "Ebola" not in repr((vars(dataset), vars(fit(nodes[:1], name, model=nn.Linear(5, 3)))))
    with approving(hospitals):
        run = fit(nodes[:2], name, None, model, approval_timeout=None)
        result = sy.evaluate(model, nodes[:2], name)
    assert run.classes == ("cold", "Ebola", "flu")
    assert [result.sites[at].confusion.sum(1).tolist() for at in "ab"] == [[99, 2, 99], [55, 90, 55]]

    # A guess at the name is not confirmed by how a private run fares.
    for guess in ("Ebola", "plague"):
        assert len(fit(nodes[:1], name, 0.5, nn.Linear(5, 3), classes=["cold", "flu", guess]).rounds) == 2
    with pytest.raises(sy.DatasetError, match="name them with classes"):
        fit(nodes[:2], name, model=nn.Linear(5, 4))


def test_a_label_that_nearly_all_have_is_hidden_too_and_still_trains(hospitals, nodes, host):
    name = host("--epsilon", 3, sites=2, labels=lambda at, _: ["yes"] * (3, 90)[at] + ["no"] * 200)
    assert not {"yes", "no"} & set(nodes[0].datasets[name].classes)
    assert len(fit(nodes[:1], name).rounds) == 2
    with approving(hospitals):
        result = sy.evaluate(nn.Linear(5, 2), nodes[:2], name)
    assert (result.classes, result.sites["a"].confusion.sum(1).tolist()) == (("no", "yes"), [197, 3])
    with pytest.raises(sy.DatasetError, match="too rare to be listed"):  # Names that match no row would give noise.
        fit(nodes[:1], name, classes=["benign", "malignant"])


def test_the_owner_is_told_of_collusion_and_can_require_two_thirds(hospitals, nodes, host):
    name, options = host(sites=3), {"secure": True, "approval_timeout": None}
    with approving(hospitals) as seen:
        fit(nodes, name, None, min_nodes=2, **options)
        assert "if 1 other site colludes" in hospitals[0].run(
            "requests",
            "show",
            next(each["id"] for each in hospitals[0].run("requests", "list", "--json") if name in each["datasets"]),
        )
        for hospital in hospitals:
            hospital.run("data", "set", name, "--require", "two-thirds")
        with pytest.raises(sy.GetNotPermittedError, match="min_nodes below 3"):
            fit(nodes, name, None, min_nodes=2, **options)
        with pytest.raises(sy.GetNotPermittedError, match="train on more sites"):
            fit(nodes[:2], name, None, **options)
        assert len(fit(nodes, name, None, **options).rounds) == 2
    assert len(seen) == 6


def test_a_checkpoint_is_refused_once_a_sites_labels_were_corrected(hospitals, nodes, tmp_path):
    data, _, labels = made_up_table(next(NUMBERS))

    def add(hospital, labels):
        with contextlib.suppress(Exception):
            hospital.run("data", "remove", "corrected")
        hospital.run("data", "add", "corrected", write_table(tmp_path / "t.csv", data, labels), "--target", "label")

    for hospital in hospitals[:2]:
        add(hospital, labels)
    with approving(hospitals):
        fit(nodes[:2], "corrected", None, checkpoint=tmp_path, approval_timeout=None)
    add(hospitals[1], labels)
    assert len(fit(nodes[:2], "corrected", None, checkpoint=tmp_path).rounds) == 2
    add(hospitals[1], ["yes" if labels[0] == "no" else "no", *labels[1:]])
    with pytest.raises(sy.TrainingError, match="site 'b' had other data"):
        fit(nodes[:2], "corrected", None, checkpoint=tmp_path)
