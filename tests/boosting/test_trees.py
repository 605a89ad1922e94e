"""Boosted trees on VirtualWorkers, beside XGBoost on all rows in one place."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.metrics import log_loss, roc_auc_score

import syftnode as sy
from tests.trials import gbsg2_with_gaps, shares, trial, virtual

NUMBERS = ["age", "bp", "platelets", "smoker"]


def with_gaps(rows=240):
    frame, draw = trial(rows=rows), np.random.default_rng(1)
    frame["ward"] = draw.choice(list("uvwxyz"), rows)
    frame["score"] = frame.age + 9 * frame.ward.isin(["v", "y"]) + draw.normal(size=rows)
    frame.loc[(draw.random(rows) < 0.4) & (frame.relapse == 0), "bp"] = np.nan
    frame.loc[draw.random(rows) < 0.1, "ward"] = None
    return frame


def loaded(model, path):
    model.save(path / "model.json")
    booster = xgboost.Booster()
    booster.load_model(path / "model.json")
    return booster


def predicted(model, frame):
    return (model.predict_proba(frame) if model.classes else model.predict(frame)).to_numpy()


@pytest.mark.parametrize(
    ("target", "features", "peer", "settings"),
    [
        ("relapse", NUMBERS, xgboost.XGBClassifier, {}),
        ("grade", NUMBERS, xgboost.XGBClassifier, {"reg_lambda": 3, "gamma": 0.5, "min_child_weight": 8}),
        ("score", ["age", "bp", "ward"], xgboost.XGBRegressor, {"min_child_weight": 20, "learning_rate": 0.5}),
    ],
)
def test_with_the_rules_waived_it_grows_xgboosts_trees(target, features, peer, settings):
    frame, settings = with_gaps(), {"n_estimators": 6, "max_depth": 3, **settings}
    model = sy.boost(virtual(shares(frame, 4)), target, features, **settings)
    inputs = frame[features].astype({"ward": "category"} if "ward" in features else {})
    truth = frame[target].astype("category").cat.codes if model.classes else frame[target]
    theirs = peer(enable_categorical=True, n_jobs=1, **settings).fit(inputs, truth)
    expected = theirs.predict_proba(inputs) if model.classes else theirs.predict(inputs)
    np.testing.assert_allclose(predicted(model, frame), expected, rtol=1e-4)
    assert model.importances("total_gain").sum() == pytest.approx(
        sum(theirs.get_booster().get_score(importance_type="total_gain").values()), rel=1e-4
    )
    if model.classes:
        assert model.history.loss.iloc[-1] == pytest.approx(log_loss(truth, expected), rel=1e-4)


@pytest.mark.parametrize("target", ["relapse", "grade", "score"])
@pytest.mark.parametrize("last", ["z", "žž"])
def test_the_file_predicts_alike_in_xgboost_and_here(target, last, tmp_path):
    frame = with_gaps().replace({"ward": {"z": last}}).rename(columns={"dose": "dösé"})
    features = ["ward", "bp", "dösé", "arm", "seen", "age < 50", "platelets / age"]
    model = sy.boost(virtual(frame, 5), target, features, n_estimators=4, max_depth=4)
    new = with_gaps(300).replace({"ward": {"z": last}}).rename(columns={"dose": "dösé"})
    new.loc[::7, ["age", "arm"]] = None
    booster, inputs = loaded(model, tmp_path), model.inputs(new)
    assert model.importances("weight")[["ward", "bp"]].all()
    if last.isascii():  # Then XGBoost matches levels by name.
        inputs["ward"] = inputs.ward.cat.reorder_categories(inputs.ward.cat.categories[::-1])
    theirs, ours = booster.predict(xgboost.DMatrix(inputs, enable_categorical=True)), predicted(model, new)
    np.testing.assert_allclose(ours[:, 1] if target == "relapse" else ours, theirs, rtol=1e-5)
    assert sorted(booster.get_score(importance_type="gain").values()) == pytest.approx(
        sorted(each for each in model.importances() if each), rel=1e-5
    )
    again = sy.load_boosted(tmp_path / "model.json")
    np.testing.assert_array_equal(predicted(again, new), ours)
    assert again.predict(new).equals(model.predict(new))
    assert again.history.equals(model.history)


def test_a_split_on_gaps_alone(tmp_path):
    frame = with_gaps().assign(y=lambda f: f.bp.isna() * 1.0 + f.ward.isna() * 3.0)
    model = sy.boost(virtual(frame, 5), "y", ["bp", "ward"], n_estimators=1, max_depth=2, learning_rate=1, reg_lambda=0)
    new = frame.assign(bp=frame.bp * 1e36)
    theirs = loaded(model, tmp_path).predict(xgboost.DMatrix(model.inputs(new), enable_categorical=True))
    for each in (theirs, model.predict(new)):
        np.testing.assert_allclose(each, frame.y, atol=0.01)


def test_many_rows_are_added_up_in_chunks_and_binned_by_quantile():
    draw = np.random.default_rng(0)
    frame = pd.DataFrame({"skewed": draw.lognormal(0, 6, 20_000), "b": draw.normal(-1e6, 100, 20_000)})
    frame["y"] = 1e6 + np.sin(np.log(frame.skewed)) + (frame.b > -1e6) + draw.normal(0, 0.1, len(frame))
    model = sy.boost(virtual({"a": frame[:19_000], "b": frame[19_000:]}, 5), "y", n_estimators=12, max_depth=5)
    theirs = xgboost.XGBRegressor(n_estimators=12, max_depth=5, n_jobs=1).fit(frame[["skewed", "b"]], frame.y - 1e6)
    error = ((model.predict(frame) - frame.y) ** 2).mean()
    assert error < 1.1 * ((theirs.predict(frame[["skewed", "b"]]) + 1e6 - frame.y) ** 2).mean()
    assert model.history.loss.iloc[-1] == pytest.approx(error, rel=1e-3)


def gbsg2(seed=0):
    frame = gbsg2_with_gaps(seed).drop(columns="time")
    return frame.assign(fold=np.random.default_rng(seed).integers(4, size=len(frame)))


FEATURES = ["age", "tsize", "pnodes", "progrec", "estrec", "horTh", "menostat", "tgrade"]


def test_the_auc_is_xgboosts_on_a_real_table():
    frame, settings, differences = gbsg2(), {"n_estimators": 25, "max_depth": 2, "learning_rate": 0.2}, []
    table, inputs = virtual(shares(frame, 4), 5), frame[FEATURES].astype(dict.fromkeys(FEATURES[5:], "category"))
    for fold in range(4):
        held = frame.fold == fold
        model = sy.boost(table.where(f"fold != {fold}"), "cens", FEATURES, **settings)
        theirs = xgboost.XGBClassifier(enable_categorical=True, n_jobs=1, **settings)
        theirs.fit(inputs[~held], frame.cens[~held])
        ours, theirs = model.predict_proba(frame[held])[1], theirs.predict_proba(inputs[held])[:, 1]
        differences.append(roc_auc_score(frame.cens[held], ours) - roc_auc_score(frame.cens[held], theirs))
    assert abs(np.mean(differences)) < 0.005


def test_validation_stops_early_and_the_test_is_of_the_best_round():
    frame = gbsg2()
    table = virtual(frame, 5)
    train, validate, test = (table.where(each) for each in ("fold > 1", "fold == 1", "fold == 0"))
    options = {"metrics": ["accuracy", "auc"], "early_stopping_rounds": 3, "max_depth": 3}
    model = sy.boost(train, "cens", FEATURES, validate=validate, test=test, **options)
    assert list(model.history) == ["loss", "val_loss", "val_accuracy", "val_auc"]
    assert model.best_round == model.history.val_auc.idxmax() == len(model.history) - 3
    for fold, figures in ((1, model.history.loc[model.best_round].iloc[1:]), (0, model.test.values())):
        rows = frame[frame.fold == fold]
        risks, accuracy = model.predict_proba(rows)[1], (model.predict(rows) == rows.cens).mean()
        assert list(figures) == pytest.approx(
            [log_loss(rows.cens, risks), accuracy, roc_auc_score(rows.cens, risks)], abs=1e-3
        )
    assert (model.nobs, model.classes) == ((frame.fold > 1).sum(), [0, 1])


def test_another_site_validates_and_an_absent_class_is_dropped():
    sites = shares(frame := with_gaps(360))
    table = virtual(sites, 5).where("grade != 'I'").assign(old="age > 60")
    train, validate = table.at("a", "b"), table.at("c")
    model = sy.boost(train, "grade", ["old", "bp"], validate=validate, metrics="auc", n_estimators=2)
    rows = sites["c"].query("grade != 'I'")
    assert (model.classes, model.nobs) == (["II", "III"], (frame.grade != "I").sum() - len(rows))
    expected = roc_auc_score(rows.grade == "III", model.predict_proba(rows)["III"])
    assert model.history.val_auc.iloc[-1] == pytest.approx(expected, abs=1e-3)


def test_the_objective_is_inferred_and_the_target_is_no_feature():
    table = virtual(with_gaps()[["age", "relapse", "arm", "grade", "visits"]]).assign(twice="visits * 2")

    def fitted(target, **options):
        model = sy.boost(table, target, n_estimators=1, max_depth=1, **options)
        return model.objective.partition(":")[0], model.classes

    assert fitted("relapse") == ("binary", [0, 1])
    assert fitted("relapse", objective="reg:squarederror") == fitted("visits") == ("reg", [])
    assert fitted("arm") == ("binary", ["control", "treated"])
    assert fitted("minimum(visits, 2)", num_class=3) == ("multi", [0, 1, 2])
    model = sy.boost(table, "visits > 1", n_estimators=1)
    assert (model.classes, model.features) == ([False, True], ["age", "relapse", "arm", "grade"])


def test_a_mock_rehearses_all_the_cohorts():
    train, validate = virtual(with_gaps(), 5).where("age > 40").split(0.3)
    model = sy.boost(train.mock(), "relapse", validate=validate, metrics=["auc"], n_estimators=2, max_depth=2)
    assert model.nobs > 240
    assert model.predict_proba(with_gaps()).shape == (240, 2)
    with pytest.raises(sy.AnalysisError, match="validate is a mock"):
        sy.boost(train, "relapse", validate=validate.mock())


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("relapse", {"features": ["agee"]}, "no column 'agee'"),
        ("relapse", {"features": ["age", "relapse"]}, "is the target"),
        ("relapse", {"features": []}, "from 1 to 200 features"),
        ("relapse", {"max_depth": 0}, "max_depth cannot be 0"),
        ("relapse", {"learning_rate": float("nan")}, "learning_rate cannot be nan"),
        ("relapse", {"n_estimators": 2.5}, "n_estimators cannot be 2.5"),
        ("relapse", {"n_estimators": 2000, "max_depth": 10}, "lower max_depth or n_estimators"),
        ("relapse", {"early_stopping_rounds": 3}, "needs rows to validate on"),
        ("relapse", {"metrics": ["auc"]}, "pass validate= or test="),
        ("relapse", {"metrics": ["confusion"], "validate": True}, "is a table"),
        ("relapse", {"metrics": ["auc", "rmse"], "validate": True}, "'rmse' does not suit"),
        ("relapse", {"metrics": ["logloss"], "validate": True}, "no metric 'logloss'; the loss is always given"),
        ("relapse", {"metrics": ["auc", "AUC"], "validate": True}, "named twice"),
        ("visits", {"num_class": 3.0}, "num_class is a whole number"),
        ("relapse", {"objective": "rank:ndcg"}, "objective must be one of"),
        ("visits", {"objective": "multi:softprob"}, "num_class="),
        ("grade", {"objective": "binary:logistic"}, "takes 2 classes, and grade has 3"),
        ("grade", {"objective": "reg:squarederror"}, "grade is a category"),
        ("seen", {}, "seen is a date"),
    ],
)
def test_what_the_schema_shows_is_refused_before_anything_is_filed(target, options, message, monkeypatch):
    table = virtual({"a": trial(rows=60)})
    monkeypatch.delattr("syftnode.analysis.coordinator.run_jobs")
    with pytest.raises(sy.AnalysisError, match=message):
        sy.boost(table, target, **options | {"validate": table if "validate" in options else None})


def test_values_and_files_that_do_not_suit(tmp_path):
    table = virtual(frame := with_gaps())
    with pytest.raises(sy.AnalysisError, match="visits has values other than 0, 1"):
        sy.boost(table, "visits", objective="binary:logistic")
    with pytest.raises(sy.AnalysisError, match="validation cohort has nobody"):
        sy.boost(table, "relapse", validate=table.where("age > 200"))
    model = sy.boost(table, "relapse", ["ward", "age"], n_estimators=1)
    with pytest.raises(sy.AnalysisError, match="'ward' has a level that no site has"):
        model.predict(frame.assign(ward="new"))
    model.save(path := tmp_path / "model.json")
    text, stored = path.read_text(), json.loads(path.read_text())
    stored["learner"]["gradient_booster"]["model"]["trees"][0]["split_indices"][0] = 2
    for changed, error in {
        text.replace('{\\"version\\":1', '{\\"version\\":2'): sy.VersionError,
        text.replace('"syftnode"', '"other"'): sy.SerializationError,
        text[:-9]: sy.SerializationError,
        json.dumps(stored): sy.SerializationError,
    }.items():
        path.write_text(changed)
        with pytest.raises(error):
            sy.load_boosted(path)


def test_a_file_that_xgboost_saved_again_loads_unless_it_changed_the_trees(tmp_path):
    frame, path = with_gaps().rename(columns={"bp": "bö"}), tmp_path / "again.json"
    model = sy.boost(virtual(frame), "score", ["ward", "age", "bö"], n_estimators=3, max_depth=3)
    (booster := loaded(model, tmp_path)).save_model(path)
    assert sy.load_boosted(path).predict(frame).equals(model.predict(frame))
    rows = xgboost.DMatrix(model.inputs(frame), frame.score, enable_categorical=True)
    for changed in (booster[:2], xgboost.train({"nthread": 1}, rows, 1, xgb_model=booster)):
        changed.save_model(path)
        with pytest.raises(sy.SerializationError, match="load it with xgboost"):
            sy.load_boosted(path)
