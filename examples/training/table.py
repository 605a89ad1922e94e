"""A sweep over learning rates on two hospitals' private tables, with validation and a test, on one approval.

    pip install "syftnode[examples]"
    python examples/training/table.py

The rows are those of the German Breast Cancer Study Group (Schumacher et al. 1994), which lifelines ships.
"""

import hospitals
import numpy as np
import torch
from lifelines.datasets import load_gbsg2
from torch import nn

import syftnode as sy

COLUMNS = ["age", "tsize", "log1p(pnodes)", "log1p(progrec)", "tgrade", "horTh"]


def patients(number):
    rows = load_gbsg2()[number :: len(hospitals.NAMES)].astype({"tsize": float})
    rows.iloc[::40, rows.columns.get_loc("tsize")] = np.nan
    return rows


def export(folder, number):
    patients(number).to_csv(folder / "export.csv", sep=";", index=False)
    return "trial", folder / "export.csv"


def make_model(features):
    return nn.Sequential(nn.Linear(features.width, 16), nn.ReLU(), nn.Linear(16, 1))


def config(features, rate, batch_size=32):
    return sy.TrainConfig(
        "bce_with_logits", inputs=features, target="cens", optimizer_args={"lr": rate}, batch_size=batch_size
    )


def main(nodes):
    study = sy.Study(nodes, "Relapse after surgery", datasets=["trial"])  # It covers the features' statistics.
    study.wait()
    rest, test = study.table("trial").split(0.25)
    train, validate = rest.split(0.25)
    features = train.features(COLUMNS, impute="mean", standardise=True)

    torch.manual_seed(0)
    rates = (0.001, 0.03, 0.3)
    runs = sy.sweep(
        lambda: make_model(features),
        train,
        [config(features, rate) for rate in rates],
        rounds=15,
        validate=validate,
        test=test,
        metrics=["auc", "calibration"],
        patience=4,
        keep="best",
    )
    for rate, run in zip(rates, runs, strict=True):
        print(f"Rate {rate}: validation AUC {run.validation.metrics['auc']:.3f} in round {run.best_round}")
    print(f"Test AUC of the best: {runs.best.test.metrics['auc']:.3f}")

    patient = {"age": [61], "tsize": [None], "pnodes": [9], "progrec": [4], "tgrade": ["III"], "horTh": ["no"]}
    print(f"A new patient's risk: {runs.best.model(features.transform(patient)).sigmoid().item():.2f}")
    return features


if __name__ == "__main__":
    with hospitals.running(export) as (nodes, approvals):
        main(nodes)
        print("Approvals from each owner:", dict(approvals))
