"""Two studies on real nodes: a published one of heart disease at four hospitals, and one of breast cancer."""

import lifelines
import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
import torch
from lifelines.datasets import load_gbsg2
from lifelines.statistics import multivariate_logrank_test
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from studies import approved_jobs, approved_study

import syftnode as sy

HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")
NAMES = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num".split(",")  # noqa: SIM905
FEATURES = [name for name in NAMES if name not in ("slope", "ca", "thal", "num")]
CODES = ("cp", "restecg")


def with_split(path):
    """FLamby's split, as a column. An unpenalised fit needs no standardising."""
    frame = pd.read_csv(path, names=NAMES, na_values="?")[[*FEATURES, "num"]].dropna().reset_index(drop=True)
    sick = frame.num > 0
    train, _ = train_test_split(
        frame.index,
        train_size=0.66,
        test_size=1 - 0.66,
        random_state=43,
        stratify=sick if sick.value_counts().min() > 2 else None,
    )
    return frame.assign(training=frame.index.isin(train).astype(int))


def heart(folder):
    sites = {name: with_split(folder / f"processed.{name}.data") for name in HOSPITALS}
    pooled = pd.concat(sites.values(), ignore_index=True).astype(dict.fromkeys(CODES, int)).eval("sick = 1 * (num > 0)")
    formula = "sick ~ " + " + ".join(f"C({name})" if name in CODES else name for name in FEATURES)
    with approved_study(sites, min_cell=1) as (table, asked):
        table = table.assign(sick="num > 0")
        fit = sy.glm(formula, table.where("training == 1"), "binomial")
        scores, approvals = fit.evaluate(table.where("training == 0")), asked()
    expected = smf.glm(formula, pooled.query("training == 1"), family=sm.families.Binomial()).fit(tol=1e-12)
    return {
        "rows": [fit.nobs, scores.nobs],
        "accuracy": scores.accuracy,
        "published FedAvg": 0.748,
        "largest difference from statsmodels": max(
            (fit.params - expected.params).abs().max(), (fit.bse - expected.bse).abs().max()
        ),
        "approvals": approvals,
    }


def standardised(frame):
    """FLamby's 13 features, by the mean and deviation of the frame's training rows."""
    codes = {"cp": (2, 3, 4), "restecg": (1, 2)}
    levels = {f"{name}_{level}": 1.0 * (frame[name] == level) for name in CODES for level in codes[name]}
    inputs = frame[FEATURES].drop(columns=list(CODES)).assign(**levels)
    own = inputs[frame.training == 1]
    return ((inputs - own.mean()) / (own.std() + 1e-9)).assign(num=frame.num, training=frame.training)


def heart_federated(folder):
    """15 rounds of 100 updates at batch 4, and the accuracy on all the test rows, for five seeds.

    Each site standardises by its own rows. For its published figure, FLamby standardises the test rows by all sites'
    training rows instead, so the model is also scored here in that way.
    """
    raw = {name: with_split(folder / f"processed.{name}.data") for name in HOSPITALS}
    sites = {name: standardised(frame) for name, frame in raw.items()}
    pooled = standardised(pd.concat(raw.values(), ignore_index=True)).query("training == 0")
    inputs, found = list(pooled.columns[:-2]), {}
    with approved_jobs(sites) as (table, _):
        train, test = table.where("training == 1"), table.where("training == 0")
        for name, strategy, rate, published in (
            ("FedAvg", sy.FedAvg(), 0.001, 0.748),
            ("FedAdam", sy.FedAdam(0.01, tau=1e-8, beta2=0.999), 0.01, 0.779),  # as in FLamby's configuration
        ):
            steps = {"optimizer_args": {"lr": rate}, "batch_size": 4, "epochs": 100, "max_batches": 100}
            config, accuracies = sy.TrainConfig("bce_with_logits", inputs=inputs, target="num > 0", **steps), []
            for seed in range(5):
                torch.manual_seed(seed)
                model = torch.nn.Linear(len(inputs), 1)
                run = sy.fit(model, train, config, 15, strategy=strategy, test=test, seed=seed, progress=False)
                scores = model(torch.tensor(pooled[inputs].to_numpy(), dtype=torch.float32)).detach().numpy()[:, 0]
                accuracies.append(
                    {"on the nodes": run.test.accuracy, "pooled": ((scores > 0) == (pooled.num > 0)).mean()}
                )
            found[name] = pd.DataFrame(accuracies).agg(["mean", "std"]).to_dict() | {"published": published}
    return found | {"test rows": run.test.rows}


def gbsg2():
    """The least and the most of each figure, over ten ways to deal the patients and to put the gaps in."""
    runs = pd.DataFrame([gbsg2_once(seed) for seed in range(10)])
    return {name: [float(figures.min()), float(figures.max())] for name, figures in runs.items()}


def gbsg2_once(seed):
    """Under the default rules. Errors are against the same statistics of all rows in one place."""
    frame, draw = load_gbsg2().sample(frac=1, random_state=seed, ignore_index=True), np.random.default_rng(seed)
    for name, gaps in {"tsize": 4, "progrec": 7, "menostat": 2}.items():
        frame.loc[draw.choice(len(frame), gaps, replace=False), name] = np.nan
    frame["site"], times = np.resize(list("abc"), len(frame)), [365, 730, 1095, 1460, 1825]
    terms, numbers = (
        "age + tsize + pnodes + progrec + C(tgrade) + horTh + menostat",
        ["age", "tsize", "pnodes", "estrec"],
    )
    with approved_study({name: own.drop(columns="site") for name, own in frame.groupby("site")}) as (table, asked):
        table.table_one(by="horTh")
        summary, (train, test) = table.describe(numbers), table.split(0.25)
        fit = sy.glm(f"cens ~ {terms}", train, "binomial")
        held_out, everybody = fit.evaluate(test), fit.evaluate(table)
        curves, cox = sy.kaplan_meier(table, "time", "cens", times, by="horTh"), sy.cox(terms, table, "time", "cens")
        approvals = asked()
    complete, exact = frame.dropna(), frame[numbers].describe()
    pooled = lifelines.CoxPHFitter().fit(complete, "time", "cens", strata="site", formula=terms)
    survival = {
        arm: lifelines.KaplanMeierFitter().fit(own.time, own.cens).predict(times) for arm, own in frame.groupby("horTh")
    }
    return {
        "approvals": approvals,
        "held-out AUC": held_out.auc,
        "people in the Cox model": cox.people,
        "people with no gap": len(complete),
        "Cox error, in standard errors": ((cox.params - pooled.params_) / pooled.standard_errors_).abs().max(),
        "quartile error, in deviations": ((summary - exact) / exact.loc["std"])
        .loc[["25%", "50%", "75%"]]
        .abs()
        .max(axis=None),
        "survival error": (curves.survival - pd.DataFrame(survival)).abs().max(axis=None),
        "log-rank ratio": curves.logrank.test_statistic
        / multivariate_logrank_test(frame.time, frame.horTh, frame.cens).test_statistic,
        "AUC error": abs(everybody.auc - roc_auc_score(complete.cens, fit.predict(complete))),
    }
