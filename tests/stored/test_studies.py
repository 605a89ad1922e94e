"""A stored study, with its open requests and what its node remembers of earlier releases."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import syftnode as sy
from syftnode.protocol.url import Link
from tests.support import site


def test_a_study_a_hold_an_amendment_and_the_memory(tmp_path):
    copy = shutil.copytree(Path(__file__).parent / "6" / "study", tmp_path / "copy")
    token, ages = (copy / "token").read_text().strip(), sorted(pd.read_csv(copy / "ward.csv").age)
    with site(copy / "state") as node, sy.connect(Link.parse(node.link)._replace(token=token).url()) as ada:
        first, _, _, held, amendment = ada.requests
        study = sy.Study.open(ada, first)
        assert (study.title, study.history.status.tolist()) == ("Stored", ["done", "done", "held", "pending"])
        table = study.table("ward", 0)
        with pytest.raises(sy.RequestTimeoutError, match="held"):
            table.where(f"age > {ages[40]}").count()
        # The same people are set aside as then.
        assert table.describe("bp").bp["mean"] == pytest.approx(131.19772000000003, rel=1e-13)

        assert "Held: " in node.run("requests", "show", held)
        node.run("requests", "approve", held, amendment)
        assert table.where(f"age >= {ages[-2]}").count() == 2
        assert (ada.requests[held].status, sy.glm("age ~ relapse + log(age)", table).nobs) == ("done", 80)
