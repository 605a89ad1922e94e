"""Boosted trees on the heart-disease files of four hospitals, on real nodes, beside XGBoost with all the rows."""

import os

import numpy as np
import pandas as pd
import xgboost
from reproduce_studies import HOSPITALS, NAMES
from sklearn.metrics import roc_auc_score
from studies import approved_jobs

import syftnode as sy

FEATURES = NAMES[:-1]
CODES = ("cp", "restecg", "slope", "thal")
FOLDS = int(os.environ.get("BOOST_FOLDS", 5))
SETTINGS = {
    "shallow": {"n_estimators": 100, "max_depth": 3, "learning_rate": 0.1},
    "XGBoost's defaults": {},
}


def with_folds(path, draw):
    """Every row and column, with its gaps. Codes become labels, so that they are split as categories."""
    frame = pd.read_csv(path, names=NAMES, na_values="?")
    labelled = {name: frame[name].map("code {:g}".format, na_action="ignore") for name in CODES}
    return frame.assign(**labelled, fold=draw.permutation(len(frame)) % FOLDS)


def heart(folder):
    """Cross-validation under the default rules. Each AUC is the mean over the folds."""
    draw = np.random.default_rng(0)
    sites = {name: with_folds(folder / f"processed.{name}.data", draw) for name in HOSPITALS}
    pooled = pd.concat(sites.values(), ignore_index=True)
    inputs, sick, results = pooled[FEATURES].astype(dict.fromkeys(CODES, "category")), pooled.num > 0, {}
    with approved_jobs(sites) as (table, approvals):
        table = table.assign(sick="num > 0")
        for name in CODES:  # No hospital need have every code.
            table = table.recode(name, {})
        for name, settings in SETTINGS.items():
            ours, theirs = [], []
            for fold in range(FOLDS):
                train, test, held = table.where(f"fold != {fold}"), table.where(f"fold == {fold}"), pooled.fold == fold
                model = sy.boost(train, "sick", FEATURES, test=test, metrics=["auc"], **settings)
                peer = xgboost.XGBClassifier(enable_categorical=True, n_jobs=1, **settings)
                peer.fit(inputs[~held], sick[~held])
                ours.append(model.test["auc"])
                theirs.append(roc_auc_score(sick[held], peer.predict_proba(inputs[held])[:, 1]))
            results[name] = {
                "AUC": float(np.mean(ours)),
                "XGBoost's": float(np.mean(theirs)),
                "largest difference in a fold": float(np.abs(np.subtract(ours, theirs)).max()),
            }
        return {**results, "approvals for each model": approvals() / FOLDS / len(SETTINGS)}
