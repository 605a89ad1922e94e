"""A stored file of boosted trees, in version 1 of its format."""

from pathlib import Path

import numpy as np
import pandas as pd
import xgboost

import syftnode as sy

STORED = Path(__file__).parent / "6" / "boosted.json"
ROWS = pd.DataFrame(
    {
        "age": [35, 62, 80, None],
        "bp": [120, None, 150, 135],
        "arm": ["control", "treated", None, "treated"],
        "grade": ["I", "II", "III", "III"],
        "seen": ["2020-03-01", "2022-07-15", "2023-11-30", None],
        "platelets": [1.9e11, 2.5e11, 3.3e11, 2e11],
    }
)
RISKS = [0.3407191, 0.5652037, 0.5563370, 0.5621541]  # as XGBoost gives them


def test_it_predicts_as_it_did_here_and_in_xgboost():
    model, theirs = sy.load_boosted(STORED), xgboost.Booster(model_file=STORED)
    np.testing.assert_allclose(model.predict_proba(ROWS)[1], RISKS, rtol=1e-6)
    inputs = xgboost.DMatrix(model.inputs(ROWS), enable_categorical=True)
    np.testing.assert_allclose(theirs.predict(inputs), RISKS, rtol=1e-6)
    assert model.predict(ROWS).tolist() == [0, 1, 1, 1]


def test_it_keeps_its_figures():
    model = sy.load_boosted(STORED)
    assert model.features == ["age", "bp", "arm", "grade", "seen", "old", "platelets / 1e11"]
    assert (model.nobs, model.min_cell, model.best_round) == (217, 5, 3)
    assert model.history.val_auc.tolist() == [0.6141, 0.5895, 0.6324]
    assert model.test == {"loss": 0.6675, "auc": 0.6324}
