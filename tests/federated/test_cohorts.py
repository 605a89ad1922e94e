"""Training on a Table: its rows, its columns as inputs and targets, and models of other shapes."""

import dataclasses
import pickle
from typing import NamedTuple

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import syftnode as sy
from tests import trials
from tests.federated.cohorts import COLUMNS, STEP, assert_same, fit, parts, stepped, tensor, ward

FRAME = ward()
ROWS = FRAME[FRAME.late == 0]
RELAPSE, GRADE = tensor(ROWS.relapse), tensor(ROWS.grade.str.len() - 1).long()


@pytest.fixture(scope="module")
def train():
    return parts(FRAME)[0]


@pytest.fixture(scope="module")
def features(train):
    return train.features(COLUMNS, impute="mean", standardise=True)


@pytest.mark.parametrize("secure", [False, True])
def test_a_round_on_a_cohort_is_a_step_on_its_pooled_rows(train, features, secure):
    model, x = nn.Linear(features.width, 1), features.transform(ROWS)
    expected = stepped(model, lambda model: F.binary_cross_entropy_with_logits(model(x)[:, 0], RELAPSE))
    run = fit(model, train, sy.TrainConfig("bce_with_logits", inputs=features, target="relapse", **STEP), secure=secure)
    assert_same(model, expected)
    assert (run.rounds[0].rows, list(run.columns)) == (len(ROWS), features.names)


def test_a_split_has_the_rows_that_an_analysis_of_it_has():
    train, test = trials.virtual(FRAME).split(0.3, seed=4)
    run = fit(nn.Linear(1, 2), train, sy.TrainConfig(inputs=["age"], target="arm"), test=test)
    assert (run.rounds[0].rows, run.test.rows) == (train.count(), test.count())
    assert run.classes == ("control", "treated")


@pytest.mark.parametrize(
    ("target", "classes", "truth"),
    [
        ("grade", None, GRADE),
        ("grade", ["III", "II", "I"], 2 - GRADE),
        ("grade == 'II'", None, (GRADE == 1).long()),
        ("relapse + 5", [6, 5], 1 - RELAPSE.long()),
    ],
)
def test_a_target_is_numbered_as_its_classes_say(train, target, classes, truth):
    model, x = nn.Linear(1, int(truth.max()) + 1).double(), tensor(ROWS.smoker).double()[:, None]
    expected = stepped(model, lambda model: F.cross_entropy(model(x), truth))
    fit(model, train, sy.TrainConfig(inputs="smoker", target=target, **STEP), classes=classes)
    assert_same(model, expected)
    assert sy.evaluate(model, train).loss == pytest.approx(F.cross_entropy(model(x), truth).item())


class Pair(NamedTuple):
    risk: torch.Tensor
    grade: torch.Tensor


@dataclasses.dataclass
class Named:
    risk: torch.Tensor
    grade: torch.Tensor


class TwoInputs(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.form, self.risk, self.grade = form, nn.Linear(5, 1), nn.Linear(2, 3)

    def forward(self, habits, table):
        return self.form(risk=self.risk(table)[:, 0] * habits[:, 0], grade=self.grade(habits))


def inputs_of(train):
    features = train.features(["age", "bp", "dose", "arm"], impute=0, standardise=True)
    given = {"table": features.transform(ROWS), "habits": tensor(ROWS[["smoker", "visits"]])}
    return {"table": features, "habits": ["smoker", "visits"]}, given


@pytest.mark.parametrize(("form", "output"), [(dict, "grade"), (Named, "grade"), (Pair, 1)])
def test_inputs_go_by_name_and_an_output_is_picked(train, form, output):
    model, (inputs, given) = TwoInputs(form), inputs_of(train)
    expected = stepped(model, lambda model: F.cross_entropy(model.grade(given["habits"]), GRADE))
    fit(model, train, sy.TrainConfig(inputs=inputs, target="grade", output=output, **STEP))
    assert_same(model, expected)


@pytest.mark.parametrize("form", [dict, Named, Pair])
def test_a_loss_of_one_s_own_gets_all_outputs_and_targets(train, form):
    def loss(outputs, targets):
        risk, grade = (outputs["risk"], outputs["grade"]) if form is dict else (outputs.risk, outputs.grade)
        return F.binary_cross_entropy_with_logits(risk, targets[:, 0]) + F.cross_entropy(grade, targets[:, 1].long())

    model, (inputs, given), truth = TwoInputs(form), inputs_of(train), torch.stack([RELAPSE, GRADE], 1)
    expected, table = (
        stepped(model, lambda m: loss(m(**given), truth)),
        train.recode("grade", {"I": 0, "II": 1, "III": 2}),
    )
    run = fit(model, table, sy.TrainConfig(loss, inputs=inputs, target=["relapse", "grade"], **STEP), test=table)
    assert_same(model, expected)
    assert run.test.loss == pytest.approx(loss(model(**given), truth).item(), rel=1e-5)


def test_a_transform_gets_named_inputs_as_a_dict(train):
    model, (inputs, given) = TwoInputs(dict), inputs_of(train)
    expected = stepped(model, lambda model: F.cross_entropy(model.grade(given["habits"].log1p()), GRADE))
    named = {"inputs": inputs, "target": "grade", "output": "grade"}
    fit(model, train, sy.TrainConfig(transform=lambda x: {**x, "habits": x["habits"].log1p()}, **named, **STEP))
    assert_same(model, expected)


def test_nodes_and_a_name_take_the_new_fields_too(features):
    nodes = [sy.VirtualWorker(id=name, datasets={"t": rows}) for name, rows in trials.shares(ROWS).items()]
    model, x = nn.Linear(5, 1), features.transform(ROWS)
    expected = stepped(model, lambda model: F.mse_loss(model(x)[:, 0], tensor(ROWS.visits)))
    sy.fit(model, nodes, "t", sy.TrainConfig("mse", inputs=features, target="visits", **STEP), 1, progress=False)
    assert_same(model, expected)
    with pytest.raises(sy.TrainingError, match="pass the config"):
        sy.evaluate(pickle.loads(pickle.dumps(model)), nodes, "t")


def test_everything_runs_on_the_mock():
    train, test = trials.virtual(FRAME, min_cell=5).mock().where("age > 50").split(0.3)
    features = train.features(COLUMNS, impute="mean", standardise=True)
    config, model = sy.TrainConfig("bce_with_logits", inputs=features, target="relapse"), nn.Linear(features.width, 1)
    run = fit(model, train, config, 2, validate=test, metrics=["auc"], secure=True)
    assert run.validation.rows > len(FRAME)
    assert sy.evaluate(model, test, metrics="auc").metrics["auc"] == pytest.approx(run.history["val_auc"][-1])


def test_a_cohort_s_lone_last_row_joins_the_batch_before_it():
    table, model = trials.virtual({"a": FRAME[:9]}).where("age > 0"), nn.Sequential(nn.BatchNorm1d(1), nn.Linear(1, 2))
    fit(model, table, sy.TrainConfig(inputs=["age"], target="relapse", batch_size=4))
    assert model[0].num_batches_tracked == 2


@pytest.mark.parametrize("condition", ["age > 0", None])
def test_the_advice_for_one_row_and_batch_normalisation_works(condition):
    table = trials.virtual({"a": FRAME[:8], "b": FRAME[8:9]})
    table, model = table.where(condition) if condition else table, nn.Sequential(nn.BatchNorm1d(1), nn.Linear(1, 2))
    config = sy.TrainConfig(inputs=["age"], target="relapse", drop_last=True)
    with pytest.raises(sy.TrainingError, match=r"'b'.* has one row.*leave that site out.*frozen"):
        fit(model, table, config)
    assert fit(model, table.at("a"), config).rounds[0].rows == 8
    assert fit(model, table, dataclasses.replace(config, frozen=[nn.BatchNorm1d])).rounds[0].rows == 9


@pytest.mark.parametrize(
    ("model", "fields", "cause"),
    [
        (nn.Linear(1, 2), {"inputs": ["bp"]}, r"missing values .* in 'bp'.*impute"),
        (nn.Linear(1, 1), {"target": "bp", "loss": "mse"}, "some rows have no target"),
        (nn.Linear(3, 2), {}, r"model fails on the sites' rows, given 2 of them as float32\[2, 1\]"),
        (nn.Linear(1, 2), {"target": "grade"}, "3 classes, and the model scores 2"),
        (nn.Linear(1, 1), {"target": "grade", "loss": "mse"}, "has classes, and the loss is for numbers"),
        (nn.Linear(1, 2), {"inputs": ["relapse"]}, "is the target"),
        (nn.Linear(1, 2), {"target": None}, "no targets; name one of"),
        (nn.Linear(1, 2), {"inputs": {"x": ["age"]}}, "inputs has 'x', and the model's forward takes 'input'"),
        (nn.Linear(1, 2), {"inputs": ["agee"]}, "no column 'agee'"),
        (nn.LSTM(1, 2), {"output": "scores"}, "no output 'scores'"),
        (
            TwoInputs(dict),
            {"inputs": {"habits": ["age", "smoker"], "table": ["visits", "bp > 0", "dose", "arm"]}, "dropna": True},
            "from 'risk', 'grade'",
        ),
    ],
)
def test_a_mistake_is_found_before_anything_is_filed(train, no_job, model, fields, cause):
    with pytest.raises(sy.SyftError, match=cause):
        fit(model, train, sy.TrainConfig(**{"inputs": ["age"], "target": "relapse", **fields}))


def test_labels_that_the_loss_is_not_for_are_refused_by_the_site(train):
    with pytest.raises(sy.TrainingError, match=r"not 0 or 1.*classes="):
        fit(nn.Linear(1, 1), train, sy.TrainConfig("bce_with_logits", inputs=["age"], target="relapse + 1"))


def test_another_hospital_s_columns_can_be_brought_to_the_model_s_form(train):
    model, scaled = nn.Linear(3, 3), train.assign(age="age / 100")
    fit(model, scaled, sy.TrainConfig(inputs=["age", "arm"], target="grade", **STEP))
    expected = sy.evaluate(model, scaled).loss
    theirs = ROWS.assign(age=ROWS.age * 12, arm=ROWS.arm.str[0], grade="g" + ROWS.grade)
    months, labels = trials.virtual(theirs), {"gI": "I", "gII": "II", "gIII": "III"}
    years = months.assign(age="age / 12").assign(age="age / 100")
    arms = years.recode("arm", {"c": "control", "t": "treated"})
    assert sy.evaluate(model, train).loss == expected
    assert sy.evaluate(model, arms.recode("grade", labels)).loss == pytest.approx(expected)
    assert sy.evaluate(model, arms, classes=list(labels)).loss == pytest.approx(expected)
    for table, cause in (
        (arms, "grade has 'gI', 'gII', 'gIII', and the model's classes"),
        (years.recode("grade", labels), "'arm' has 'c', 't' here"),
        (train.assign(age="age / 12"), "'age' is made in another way"),
        (years.recode("grade", labels).where("arm != 't'"), "level that the features lack"),
    ):
        with pytest.raises(sy.TrainingError, match=cause):
            sy.evaluate(model, table)


def test_a_config_that_is_given_again_cannot_renumber_classes_or_inputs(train):
    model, config = nn.Linear(2, 3), sy.TrainConfig(inputs=["arm"], target="grade", **STEP)
    run, later = fit(model, train, config), trials.virtual(ROWS.replace({"grade": {"I": "IV"}})).where("grade != 'IV'")
    expected = sy.evaluate(model, train.where("grade != 'I'")).loss
    assert sy.evaluate(pickle.loads(pickle.dumps(model)), later, config).loss == pytest.approx(expected)
    (loaded := nn.Linear(2, 3)).load_state_dict(model.state_dict())
    assert sy.evaluate(loaded, later, config, classes=run.classes).loss == pytest.approx(expected)
    with pytest.raises(sy.TrainingError, match=r"classes=run\.classes"):
        sy.evaluate(loaded, later, config)
    with pytest.raises(sy.TrainingError, match="was trained on the inputs arm=control, arm=treated"):
        sy.evaluate(model, trials.virtual(ROWS.replace({"arm": {"control": "usual"}})), config)


def test_fillna_is_refused_where_it_would_count_in_deviations(train):
    config = sy.TrainConfig(inputs=train.features(["bp"], standardise=True), target="relapse", fillna={"bp": 130})
    with pytest.raises(sy.TrainingError, match="after standardising"):
        fit(nn.Linear(1, 2), train, config)


def test_a_second_split_is_independent_of_the_first():
    rest = trials.virtual(ward(3000)).split(0.3)[0]
    assert rest.split(0.3)[1].count() == pytest.approx(0.21 * 3000, rel=0.15)
