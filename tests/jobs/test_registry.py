"""A new kind of job is one package and one line of registration."""

import contextlib
import os
import sys
from functools import partial

import pytest
import torch

import syftnode as sy
from syftnode.crypto.secure_sum import SumTerms
from syftnode.federated.secure_sum import secure_sum
from syftnode.jobs.registry import KINDS
from syftnode.node.approvals.processes import JobProcesses
from syftnode.node.state import StateFolder, jobs
from syftnode.protocol import messages as m
from syftnode.protocol.job_calls import EndJob, FileJob, StepJob, WithValue
from tests.jobs.column_sums.kind import SUMS
from tests.support import made_up_table, site, write_table

REGISTRATION = 'from syftnode.jobs.registry import register; register("tests.jobs.column_sums.kind:SUMS")'


def test_a_new_kind_is_reviewed_approved_summed_securely_and_recorded(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(REGISTRATION)
    monkeypatch.setitem(KINDS, SUMS.name, SUMS)  # for the owners' commands, which run in this process
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    tables = {name: made_up_table(seed)[0] for seed, name in enumerate("ab")}
    with contextlib.ExitStack() as stack:
        sites = {name: stack.enter_context(site(tmp_path / name, env=env)) for name in tables}
        for name, each in sites.items():
            each.run("data", "add", "t", write_table(tmp_path / "t.csv", tables[name]))
        channels = {name: stack.enter_context(each.connect("ann")).channel for name, each in sites.items()}
        keys = {name: channel.ask(m.GetSigner("t")) for name, channel in channels.items()}
        ids = {n: channels[n].ask(WithValue(FileJob("sums", "totals"), ("t", n, keys)))[0] for n in channels}

        def ask(step, given):
            return [(n, channels[n].ask(WithValue(StepJob(ids[n], step), given[n]))) for n in given]

        with pytest.raises(sy.GetNotPermittedError, match="is pending"):
            ask("sum", {"a": None})
        for name, each in sites.items():
            shown = each.run("requests", "show", ids[name])
            assert "the sum of each column, over the sites a, b" in shown
            each.run("requests", "approve", ids[name])

        state = StateFolder(sites["a"].state)
        prepare = partial(JobProcesses(state, None, {}, 1)._prepare, job=jobs.get(state, ids["a"]))
        assert (prepare("listing")[0].rows, prepare("serve")[0].rows) == ((), ("t",))

        summed = secure_sum(SumTerms("sums", 0, ("a", "b"), 2, 5), keys, ask, "sum", dict.fromkeys(keys))
        expected = torch.cat(list(tables.values())).double().sum(0)
        torch.testing.assert_close(torch.from_numpy(summed.total), expected, atol=1e-6, rtol=0)
        with pytest.raises(sy.GetNotPermittedError, match="rounds that were approved"):
            ask("sum", {"a": None})
        channels["a"].ask(EndJob(ids["a"], final=True))
        (row,) = sites["a"].run("requests", "list", "--json")
        assert (row["kind"], row["status"], row["released"]["times"]) == ("sums", "done", 1)
        assert row["released"]["what"] == "the columns' sums, masked so that only a sum over several sites can be read"

        # A site that is not among the keys makes `serve` fail. Only its owner learns how.
        broken, *_ = channels["a"].ask(WithValue(FileJob("sums", "a slip"), ("t", "c", keys)))
        sites["a"].run("requests", "approve", broken)
        with pytest.raises(sy.RequestFailedError, match="did not start"):
            channels["a"].ask(WithValue(StepJob(broken, "sum"), None))
        channels["a"].ask(EndJob(broken, final=True))
        shown = sites["a"].run("requests", "show", broken, "--json")
        assert (shown["status"], shown["rounds_used"]) == ("failed", 0)
        assert "secure aggregation failed" in shown["error"]
