import json

import numpy as np
import pandas as pd
import pytest
import torch

import syftnode as sy
from tests import trials
from tests.federated.cohorts import ward


@pytest.fixture(scope="module")
def frame():
    frame = ward()
    frame.loc[::23, "grade"] = None
    return frame.assign(same=3.0)


@pytest.fixture(scope="module")
def table(frame):
    return trials.virtual(frame).assign(ratio="bp / age")


@pytest.mark.parametrize("impute", ["mean", "median", 7, {"BP": "mean", "ratio": 0, "grade": "mean"}])
def test_features_are_what_pandas_makes_of_the_cohort_s_pooled_rows(frame, table, impute):
    features = table.where("age > 40").features(["bp", "ratio", "grade"], impute=impute, standardise=True)
    numbers = frame.assign(ratio=frame.bp / frame.age)[["bp", "ratio"]]
    cohort = numbers[frame.age > 40]
    fills = {"bp": cohort.bp.mean(), "ratio": 0} if isinstance(impute, dict) else impute
    scaled = (numbers.fillna(cohort.agg(fills) if isinstance(fills, str) else fills) - cohort.mean()) / cohort.std()
    expected = pd.concat([scaled, pd.get_dummies(frame.grade, dummy_na=True)], axis=1).to_numpy(float)
    assert features.names == ["bp", "ratio", "grade=I", "grade=II", "grade=III", "grade=(missing)"]
    assert features.width == 6
    found = features.transform(frame.rename(columns=str.upper), dtype=torch.float64)
    np.testing.assert_allclose(found, expected, atol=0.02 if impute == "median" else 1e-9)


def test_a_constant_is_centred_and_the_first_level_can_be_dropped(frame, table):
    features = table.features(["same", "arm"], standardise=True, drop_first=True)
    assert features.names == ["same", "arm=treated"]
    assert features.transform(frame).tolist() == [[0, each == "treated"] for each in frame.arm]


def test_noised_features_are_near_the_true_ones(frame, table):
    features = table.features(["age"], standardise=True, epsilon=50, bounds=(20, 90))
    found = features.transform(frame)
    assert 0 < abs(found.mean()) < 0.2
    assert 0.7 < found.std() < 1.4


def test_features_are_saved_and_loaded(frame, table, tmp_path):
    features = table.features(["ratio", "grade"], impute="mean", standardise=True)
    features.save(path := tmp_path / "features.json")
    assert sy.Features.load(path).transform(frame).equal(features.transform(frame))
    saved = json.loads(features.to_json())
    with pytest.raises(sy.VersionError, match="later release"):
        sy.Features.from_json(json.dumps({"syftnode features": 2}))
    for text in ("", "[]", json.dumps(saved | {"types": {}}), json.dumps(saved | {"features": 1})):
        with pytest.raises(sy.AnalysisError, match="not what Features"):
            sy.Features.from_json(text)


def test_what_cannot_be_prepared_is_refused(frame, table):
    for call, cause in (
        (lambda: table.features(["seen"]), "is a date"),
        (lambda: table.features([]), "at least one"),
        (lambda: table.features(["age"], impute="mode"), "impute is"),
        (lambda: table.features(["age"], impute={"agee": 0}), "agee"),
        (lambda: table.where("age > 1000").features(["age"], impute="mean"), "no mean|no rows|nobody"),
        (lambda: table.features(["bp"]).transform(frame), "'bp' has gaps"),
        (lambda: table.features(["arm"]).transform(frame.assign(arm="sham")), "level that no site has"),
        (lambda: table.features(["age"]).transform(frame.drop(columns="age")), "no column 'age'"),
        (lambda: table.features(["site"]).transform(frame), "site="),
    ):
        with pytest.raises(sy.AnalysisError, match=cause):
            call()
