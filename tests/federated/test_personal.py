"""Layers that stay at the sites, and the one approval that covers a run on private nodes."""

import contextlib
import copy
import dataclasses
import json
import pickle
import re

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import syftnode as sy
from syftnode.federated.site_client import NodeSiteClient
from tests import trials
from tests.federated.cohorts import STEP, fit, parts, stepped, tensor, ward
from tests.support import approving, site

FRAME = ward()
SITES = trials.shares(FRAME, 2)
CONFIG = sy.TrainConfig(inputs=["age", "visits"], target="relapse", local=[nn.BatchNorm1d, "2.bias"], **STEP)
SHARED = ("1.weight", "1.bias", "2.weight")


def new_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 3), nn.Linear(3, 2))


def loss_on(rows):
    return lambda model: F.cross_entropy(model(tensor(rows[["age", "visits"]])), tensor(rows.relapse).long())


def fedbn(rounds):
    """Each site's own model after so many rounds, in plain torch."""
    models, rows = dict.fromkeys(SITES, new_model()), {name: each[each.late == 0] for name, each in SITES.items()}
    for _ in range(rounds):
        models = {name: stepped(model, loss_on(rows[name])) for name, model in models.items()}
        total = sum(map(len, rows.values()))
        mean = {key: sum(m.state_dict()[key] * len(rows[n]) / total for n, m in models.items()) for key in SHARED}
        for model in models.values():
            model.load_state_dict(mean, strict=False)
    return models


def assert_scored_with(found, rounds):
    rows = SITES["b"].query("late == 1")
    assert found.loss == pytest.approx(loss_on(rows)(fedbn(rounds)["b"].eval()).item(), rel=1e-4)


@pytest.mark.parametrize("secure", [False, True])
def test_personal_layers_are_fedbn_over_rounds_runs_and_evaluations(secure):
    (train, held), model = parts(SITES), new_model()
    fit(model, train, CONFIG, 2, secure=secure)
    run = fit(model, train, CONFIG, 1, secure=secure, validate=held)
    expected = new_model().state_dict() | {key: fedbn(3)["a"].state_dict()[key] for key in SHARED}
    torch.testing.assert_close(model.state_dict(), expected, rtol=1e-4, atol=1e-5)
    assert_scored_with(run.validation, 3)
    assert_scored_with(sy.evaluate(copy.deepcopy(model), held, secure=secure), 3)
    assert_scored_with(sy.evaluate(pickle.loads(pickle.dumps(model)), held, CONFIG), 3)
    (loaded := new_model()).load_state_dict(model.state_dict())
    assert_scored_with(sy.evaluate(loaded, held, CONFIG, personal=json.loads(json.dumps(run.personal))), 3)


def test_untrained_layers_are_never_used_unasked():
    (train, held), model = parts(SITES), new_model()
    fit(model, train.at("a"), CONFIG)
    for call, cause in (
        (lambda: sy.evaluate(model, held), "none were trained at site 'b'"),
        (lambda: sy.evaluate(new_model(), held, CONFIG), "personal=run.personal"),
        (lambda: sy.evaluate(model, parts({"a": FRAME})[1]), "does not have these personal layers"),
        (lambda: sy.evaluate(model, held, personal={"tokens": 1}), "personal must be"),
        (lambda: fit(model, train, dataclasses.replace(CONFIG, local=())), "name the same in local"),
        (lambda: sy.evaluate(model, held.at("a"), dp=sy.DP(1)), "trained without dp"),
        (lambda: fit(model, train, CONFIG, secure=True), "trained with secure=False"),
        (lambda: fit(new_model(), train, CONFIG, strategy=sy.Scaffold()), "control variates"),
        (lambda: fit(new_model(), train, dataclasses.replace(CONFIG, local="*")), "share nothing"),
        (lambda: fit(new_model(), train, dataclasses.replace(CONFIG, local="head")), "'head' in local matches nothing"),
    ):
        with pytest.raises(sy.TrainingError, match=cause):
            call()
    own = loss_on(FRAME[FRAME.late == 1])(model.eval()).item()
    assert sy.evaluate(model, held, personal={}).loss == pytest.approx(own, rel=1e-4)


def test_layers_serve_only_the_dataset_that_they_were_trained_on():
    node, model = sy.VirtualWorker(id="a", datasets={"t": FRAME, "u": FRAME}), new_model()
    personal = sy.fit(model, [node], "t", CONFIG, 1, validate="u", progress=False).personal
    for given, cause in ((personal, "on 't' alone"), (personal | {"dataset": "u"}, "another user's or dataset's")):
        with pytest.raises(sy.TrainingError, match=cause):
            sy.evaluate(model, [node], "u", personal=given)


def test_a_site_that_was_never_sampled_is_not_scored_with_untrained_layers():
    train, _ = parts(SITES)  # Either site may be drawn, and only one has rows that are held out.
    run = fit(new_model(), train, CONFIG, sample=1, test=train)
    assert list(run.test.sites) == run.rounds[0].participants
    assert set(run.test.absent) == run.rounds[0].unscored.keys() == SITES.keys() - run.test.sites.keys()


@pytest.fixture(scope="module")
def owners(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        folder, started = tmp_path_factory.mktemp("personal"), {}

        def start(name):
            started[name] = stack.enter_context(site(folder / name, "--id", name, "--data", f"t={folder / name}.csv"))

        for name, rows in SITES.items():
            rows.to_csv(folder / f"{name}.csv", index=False)
            start(name)
        yield started, start


@contextlib.contextmanager
def connected(owners, user="ann", **options):
    with owners["a"].connect(user) as a, owners["b"].connect(user) as b:
        table = sy.Table([a, b], "t", approval_timeout=60, **options)
        yield table.where("late == 0"), table.where("late == 1")


def test_one_approval_covers_a_sweep_with_its_validation_and_test(owners):
    owners, configs = owners[0], [CONFIG, dataclasses.replace(CONFIG, local=(), batch_size=16)]
    asked = {}

    def note(owner, request):
        asked[owner.state.name] = request.id
        return ("approve",)

    with connected(owners, secure=True) as (train, held), approving(owners.values(), note) as seen:
        runs = sy.sweep(new_model, train, configs, rounds=2, validate=held, test=held, metrics="auc", progress=False)
    assert len(seen) == 2
    assert runs[0].test.sites is None
    assert_scored_with(runs[0].test, 2)
    assert runs[1].test.metrics == {"auc": runs[1].history["val_auc"][-1]}
    shown = " ".join(owners["b"].run("requests", "show", asked["b"]).split())
    assert re.search("Left the node: an update of the model.*; and a model's metrics", shown)
    for words in (
        "2 models share",
        "late == 0",
        "age and visits",
        "After each round",
        "In model 1: 11 numbers",
        "at most 9 scorings",
    ):
        assert words in shown


def test_the_best_round_s_layers_outlive_a_restart_and_never_leave(owners, monkeypatch):
    (owners, start), model, answers, step = owners, new_model(), [], NodeSiteClient.step
    monkeypatch.setattr(NodeSiteClient, "step", lambda *given: answers.append(step(*given)) or answers[-1])
    with connected(owners) as (train, held), approving(owners.values()):
        run = fit(model, train, CONFIG, 5, validate=held, monitor="specificity", keep="best")
    updates = [each for each in answers if isinstance(each, dict)]
    assert {(tuple(sorted(each["changes"])), len(each["sealed"])) for each in updates} == {(tuple(sorted(SHARED)), 16)}
    assert run.best_round <= 2
    owners["b"].process.terminate()
    owners["b"].process.wait(30)
    start("b")
    with connected(owners) as (_, held), approving(owners.values()):
        assert_scored_with(sy.evaluate(model, held), run.best_round)
    refused = pytest.raises(sy.TrainingError, match="another user's")
    with connected(owners, "bob") as (_, held), approving(owners.values()), refused:
        sy.evaluate(model, held)


def test_a_node_refuses_too_few_people_before_it_tells_anything_of_them(owners):
    oldest = sorted(SITES["a"].age)[-3]
    by_gaps = dataclasses.replace(CONFIG, inputs=[f"sqrt(age - {oldest})", "visits"], dropna=True, drop_last=True)
    with connected(owners[0], min_cell=2) as (train, _), approving(owners[0].values()):
        few, everybody = train.at("a").where(f"age >= {oldest}"), sy.Table(train._sites[0].node, "t")
        for table, config, classes in ((few, CONFIG, [7, 8]), (everybody, by_gaps, None)):
            with pytest.raises(sy.TrainingError, match="fewer than 5 people to train on"):
                fit(new_model(), table, config, classes=classes)
