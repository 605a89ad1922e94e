"""Training and scoring on a budget, on real nodes whose people have several rows, and whose owners approve nothing."""

import contextlib
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tokenizers
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

import syftnode as sy
from syftnode.federated.site_client import NodeSiteClient
from syftnode.node.state import StateFolder, jobs
from syftnode.training.metrics import Measuring
from syftnode.training.selection import Array, Selection
from tests.plans.stock import TOKENS, Picked, transformer
from tests.support import cli, site

PEOPLE, VISITS = 400, 3
WORDS = ["[PAD]", "[UNK]", "well", "fever", "cough", "today"]
SIGNS = ["x", "y", "z"]
CONFIG = sy.TrainConfig(inputs=SIGNS, target="outcome", optimizer_args={"lr": 1.0}, batch_size=80)


def visits(seed):
    draw = np.random.default_rng(seed)
    frame = pd.DataFrame(draw.normal(size=(PEOPLE * VISITS, 3)).round(4), columns=SIGNS)
    is_ill = frame.x + 0.7 * draw.normal(size=len(frame)) > 0
    return frame.assign(
        patient=[f"p{seed}-{each}" for each in draw.permutation(len(frame)) // VISITS],
        note=np.where(is_ill, "fever cough today", "well today"),
        outcome=np.where(is_ill, "ill", "well"),
        ward=["leprosy", *draw.choice(["east", "west"], len(frame) - 1)],
    )


FRAMES = {"a": visits(0), "b": visits(1)}


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        started, folder = [], tmp_path_factory.mktemp("people")
        for name, frame in FRAMES.items():
            frame.to_csv(path := folder / f"{name}.csv", index=False)
            flags = "--id", "patient", "--text", "note", "--target", "ward", "--epsilon", "1000", "--delta", "0.001"
            cli("data", "add", "visits", path, *flags, "--state", folder / name)
            started.append(stack.enter_context(site(folder / name, "--id", name)))
        yield started


@pytest.fixture(scope="module")
def nodes(sites):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(each.connect("ann")) for each in sites]


@pytest.fixture
def table(nodes):
    torch.manual_seed(0)
    return sy.Table(nodes, "visits", approval_timeout=0)


def fit(model, table, config, dp, rounds=1, **options):
    return sy.fit(model, table, config, rounds, dp=dp, progress=False, **options)


def latest(each):
    with contextlib.closing(StateFolder(each.state)) as state:
        return max(jobs.listed(state), key=lambda job: state.row("SELECT rowid FROM requests WHERE id = ?", job.id)[0])


@contextlib.contextmanager
def costing(sites, epsilon):
    """One job, which the budget allowed, and which took some of it and no more than was asked."""

    def left():
        return np.array([each.run("data", "list", "--json")[0]["epsilon_left"] for each in sites])

    before = left()
    yield
    assert all(0 < spent <= epsilon + 1e-9 for spent in before - left())
    for job in map(latest, sites):
        assert (job.decided_by, job.review.job.dp.of_people) == (jobs.BUDGET, True)


def test_a_cohort_is_trained_validated_and_tested_on_its_epsilon(sites, table):
    rest, test = table.where("y > -1").split(0.3)
    train, validate = rest.split(0.4, seed=1)
    with costing(sites, 12):
        run = fit(nn.Linear(3, 2), train, CONFIG, sy.DP(12), 3, validate=validate, test=test, metrics=["auc"])
    assert run.epsilon == {"a": 12, "b": 12}
    assert run.history["loss"] == [None] * 3
    assert np.isfinite(run.history["val_auc"]).tolist() == [True] * 3
    assert run.test.metrics["auc"] > 0.7
    assert np.isnan(run.test.loss)
    assert {each.rows for each in run.rounds} == {2 * round(PEOPLE * 0.7 * 0.6)}  # The cohort's size stays private.


def test_evaluations_that_come_before_their_rounds_pay_for_those_and_use_them_up(sites, table, monkeypatch):
    step, paid, sums = NodeSiteClient.step, [], []

    def scoring_first(client, name, given):
        request = {"state": given["state"], "rows": "validation"}
        for _ in range(3):  # two validations and a test
            step(client, "measure", request)
            paid.append(latest(sites[0]).rounds_used)
            sums.append(tuple(step(client, "collect_sums", None).tolist()))
        with pytest.raises(sy.GetNotPermittedError, match="had the 3 evaluations"):
            step(client, "measure", request)
        return step(client, name, given)

    monkeypatch.setattr(NodeSiteClient, "step", scoring_first)
    train, held_out = table.at("a").split(0.3)
    with costing(sites[:1], 3), pytest.raises(sy.TrainingError, match="had the 2 rounds"):
        fit(nn.Linear(3, 2), train, CONFIG, sy.DP(3), 2, validate=held_out, test=held_out)
    assert paid == [1, 2, 2]
    assert len(set(sums)) == 3


def test_a_sweep_shares_one_epsilon(sites, table):
    def backwards():
        model = nn.Linear(3, 2)
        model.load_state_dict({"weight": torch.tensor([[-0.3, 0, 0], [0.3, 0, 0]]), "bias": torch.zeros(2)})
        return model

    train, validate = table.split(0.4)
    configs = [replace(CONFIG, optimizer_args={"lr": rate}) for rate in (1e-6, 1.0)]
    with costing(sites, 8):
        found = sy.sweep(backwards, train, configs, rounds=2, validate=validate, dp=sy.DP(8), progress=False)
    assert found.best is found[1]
    assert found[0].validation.accuracy < 0.4 < 0.65 < found[1].validation.accuracy


def test_a_noised_auc_is_near_the_true_one_and_has_the_noise_that_was_charged(sites, table):
    model, rows, dp = nn.Linear(3, 2), pd.concat(FRAMES.values()), sy.DP(6)
    model.load_state_dict({"weight": torch.tensor([[1.0, 0, 0], [-1, 0, 0]]), "bias": torch.zeros(2)})
    with costing(sites, 6):
        found = sy.evaluate(model, table, CONFIG, classes=["ill", "well"], metrics=["auc"], dp=dp)
    assert found.metrics["auc"] == pytest.approx(roc_auc_score(rows.outcome == "ill", rows.x), abs=0.06)
    assert found.rows == pytest.approx(2 * PEOPLE, abs=40)  # of people, and not of rows
    assert {latest(each).review.job.dp.metrics_noise for each in sites} == {dp.for_evaluation().noise.metrics}


def test_a_cohort_of_nobody_is_not_refused_and_gives_only_noise(sites, table):
    model = nn.Linear(3, 400)
    before, nobody = model.weight.detach().clone(), table.at("a").where("x > 99")
    config = replace(CONFIG, batch_size=PEOPLE, optimizer_args={"lr": PEOPLE})
    with costing(sites[:1], 2):
        run = fit(model, nobody, config, sy.DP(2))
    charged = latest(sites[0]).review.job.dp
    assert (model.weight - before).std().item() == pytest.approx(charged.noise * charged.clip, rel=0.12)
    assert (run.rounds[0].rows, run.rounds[0].loss, charged.max_rows) == (PEOPLE, None, VISITS)


def trains_unapproved(sites, table, model, config):
    before = {name: each.detach().clone() for name, each in model.named_parameters()}
    with costing(sites[:1], 8):
        fit(model, table.at("a"), config, sy.DP(8))
    for name, each in model.named_parameters():
        assert each.isfinite().all()
        assert each.equal(before[name]) != each.requires_grad, name


def test_distilbert_with_lora_learns_from_notes(sites, table):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: at for at, w in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    model = transformer("distilbert", "sdpa", lora=True)[0].model
    config = replace(CONFIG, inputs=sy.Tokenize("note", tokenizer, TOKENS), batch_size=40, epochs=2)
    trains_unapproved(sites, table, model, replace(config, optimizer="adam", optimizer_args={"lr": 0.05}))
    ids = torch.tensor([[3, 4, 5, 0, 0, 0], [2, 5, 0, 0, 0, 0]])
    assert model.eval()(input_ids=ids, attention_mask=ids > 0).logits.argmax(1).tolist() == [0, 1]


def test_an_lstm_learns(sites, table):
    model = Picked(nn.LSTM(1, 2, batch_first=True), lambda lstm, rows: 4 * lstm(rows[..., None])[0][:, -1])
    trains_unapproved(sites, table, model, replace(CONFIG, inputs=SIGNS[::-1], epochs=6))
    assert model(torch.tensor([[0, 0, 2.0], [0, 0, -2]])).argmax(1).tolist() == [0, 1]


def test_personal_layers_stay_at_the_site(sites, table, monkeypatch):
    answers, step = [], NodeSiteClient.step
    monkeypatch.setattr(NodeSiteClient, "step", lambda *given: answers.append(step(*given)) or answers[-1])
    model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))
    head = model[1].weight.detach().clone()
    with costing(sites[:1], 2):
        fit(model, table.at("a"), replace(CONFIG, local=["1"]), sy.DP(2), 2)
    assert model[1].weight.equal(head)
    updates = list(filter(None, answers))
    assert [(list(each["changes"]), each["extras"], len(each["sealed"])) for each in updates] == [
        (["0.weight", "0.bias"], {}, 16)
    ] * 2


def halved(x, y):
    return torch.div(x.long(), 2 + x.long().abs(), rounding_mode="trunc") + x, y


@pytest.mark.parametrize(
    ("model", "augment", "operator"),
    [
        (Picked(nn.Linear(3, 2), lambda layer, rows: layer(rows.sort(1).values)), None, "sort, whose time depends"),
        (nn.Linear(3, 2), halved, "div, which a row can crash by an integer division"),
    ],
    ids=["in the model", "in the augmentation"],
)
def test_an_unvetted_operator_waits_and_both_sides_are_told_which(sites, table, model, augment, operator):
    with pytest.raises(sy.RequestTimeoutError, match=operator) as raised:
        fit(model, table.at("a"), replace(CONFIG, augment=augment), sy.DP(1))
    job = latest(sites[0])
    assert job.id in str(raised.value)
    assert job.decided_by != jobs.BUDGET
    assert job.rounds_used == 0
    assert operator in re.sub(r"\s+", " ", sites[0].run("requests", "show", job.id))


def test_a_requesters_class_cannot_stand_for_one_persons_rare_label(nodes, table):
    """If it did, all of that class would be scored as "leprosy" exactly if somebody has that label."""
    hidden = nodes[0].datasets["visits"].classes[-1]
    guessing, classes = table.at("a").recode("outcome", {"ill": hidden}), [hidden, "well", "leprosy"]
    found = sy.evaluate(nn.Linear(3, 3), guessing, CONFIG, classes=classes, metrics=["confusion"], dp=sy.DP(6))
    assert found.confusion.sum(1).tolist() == pytest.approx([PEOPLE / 2, PEOPLE / 2, 0], abs=40)


def test_labels_are_no_arrays_since_a_rare_ones_number_depends_on_the_others(nodes):
    with pytest.raises(sy.DatasetError, match="'ward' holds labels"):
        NodeSiteClient(nodes[0], "visits").describe("visits", Selection(inputs={"": Array("ward")}))


def test_metrics_that_do_not_fit_the_outputs_are_refused_before_any_row(table, monkeypatch):
    file, wrong = NodeSiteClient.open, Measuring(("auc",), "multiclass", 3, 1, noised=True)
    monkeypatch.setattr(NodeSiteClient, "open", lambda own, spec, why: file(own, replace(spec, measuring=wrong), why))
    with pytest.raises(sy.TrainingError, match="shapes that the metrics were set for"):
        sy.evaluate(nn.Linear(3, 2), table.at("a"), CONFIG, classes=["ill", "well"], metrics=["auc"], dp=sy.DP(1))
