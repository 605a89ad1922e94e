import contextlib
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from torch import nn

import syftnode as sy
from syftnode.node.approvals import decisions
from syftnode.node.state import StateFolder, jobs, users
from tests.node.record.samples import FORMULA, TITLE
from tests.support import approving, cli, made_up_table, site, write_table


@pytest.fixture(scope="session")
def busy(tmp_path_factory):
    """The state folder of a node that has stopped, from which one of everything has left. Change only a copy."""
    folder, rng = tmp_path_factory.mktemp("record"), np.random.default_rng(0)
    state, (data, _, labels) = folder / "state", made_up_table(0, rows=200)
    table = write_table(folder / "ward.csv", data, labels)
    ages = [21, 21, *(40 + rng.integers(30, size=198))]
    pd.DataFrame({"age": ages, "relapse": rng.integers(2, size=200)}).to_csv(folder / "trial.csv", index=False)
    cli("data", "add", "canada", table, "--target", "label", "--epsilon", "3", "--state", state)
    cli("data", "add", "trial", folder / "trial.csv", "--no-id", "--state", state)
    for name in ("Sam", "Kim"):
        users.invite(StateFolder(state), name, steward=True)
    with (
        site(state, "--id", "clinic") as node,
        node.connect("Ada") as ada,
        node.connect("Adam") as adam,
        contextlib.closing(StateFolder(state)) as stored,
    ):
        request = ada.datasets["canada"].data.mean(0).request(FORMULA)
        decisions.approve(stored, request.id, "Sam")
        request.result(60)
        newer = write_table(folder / "ward.csv", data[:150], labels[:150])
        node.run("data", "update", "canada", newer)
        ada.requests[request.id].result(60)
        request.withdraw()

        adam.datasets["canada"].mean("c1", bounds=(-3, 3), epsilon=0.5)
        with approving([node]):
            sy.fit(model := nn.Linear(5, 2), [adam], "canada", rounds=2, progress=False)
            sy.evaluate(model, [adam], "canada")

        study = sy.Study(ada, TITLE, purpose="Why", datasets=["trial"])
        decisions.approve(stored, study.id, "Sam")
        trial = study.table("trial", 0)
        sy.glm("relapse ~ age", trial, family="binomial")
        with pytest.raises(sy.RequestTimeoutError, match="held"):
            trial.where("age < 30").count()
        decisions.approve(stored, *jobs.with_status(stored, "pending"), "Kim")
        trial.where("age < 30").count()

        node.run("data", "remove", "canada")
        node.run("revoke", "Adam")
        node.run("invite", "Bea")
    return SimpleNamespace(state=state, study=study.id, request=request.id, key=cli("identity", "--state", state))
