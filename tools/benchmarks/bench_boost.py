"""Boosted trees on four real nodes, under the default rules, beside XGBoost with all the rows in one place."""

import os
from functools import partial

import common
import numpy as np
import pandas as pd
import xgboost
from sklearn.metrics import roc_auc_score
from studies import approved_jobs

import syftnode as sy

ROWS = int(os.environ.get("BOOST_ROWS", 1_000_000)) * common.SCALE
COLUMNS, SITES, HELD_OUT = 20, 4, 100_000


def boost():
    """Both have XGBoost's default settings: 100 trees of depth 6, on 256 bins. The times include finding the bins."""
    draw, names = np.random.default_rng(0), [f"x{at}" for at in range(COLUMNS)]
    values = draw.normal(size=(ROWS + HELD_OUT, COLUMNS))
    risk = values @ draw.normal(0, 0.3, COLUMNS) + values[:, 0] * values[:, 1] + np.sin(2 * values[:, 2]) - 0.5
    values *= np.logspace(-2, 3, COLUMNS)
    values[:, :4][draw.random((len(values), 4)) < 0.05] = np.nan
    frame = pd.DataFrame(values, columns=names, copy=False).assign(y=(draw.logistic(size=len(risk)) < risk) * 1)
    train, test, models = frame[:ROWS], frame[ROWS:], {}
    count = 2 if common.SCALE == 1 else 1
    with approved_jobs({f"site{at}": train[at::SITES] for at in range(SITES)}) as (table, _):
        times = common.timed(lambda: models.update(ours=sy.boost(table, "y", names)), count=count)
    common.report("syftnode", "boost", times, "s")
    if common.SCALE == 1:
        model = xgboost.XGBClassifier()
        fit = partial(model.fit, train[names], train.y)
        common.report("XGBoost, one thread", "boost", common.timed(fit, count=2), "s")
        with common.on_every_core():
            common.report("XGBoost", "boost", common.timed(fit, count=2), "s")
        ours = roc_auc_score(test.y, models["ours"].predict_proba(test)[1])
        theirs = roc_auc_score(test.y, model.predict_proba(test[names])[:, 1])
        common.report("syftnode", "boost.auc", [abs(ours - theirs)], "")


if __name__ == "__main__":
    common.main({"boost": boost})
