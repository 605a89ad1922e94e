"""One job for each way that a job can end. It uses only what every release has, so it also wrote the stored samples."""

import pytest
import torch
from torch import nn

import syftnode as sy
from syftnode.protocol import messages as m
from tests.support import made_up_table, write_table

# For each reason: the kind, the owner's status, the requester's, who decided, and how many times something left.
EXPECTED = {
    "collected": ("program", "done", "withdrawn", "owner", 1),
    "kept": ("program", "done", "done", "owner", 1),
    "denied": ("program", "denied", "denied", "owner", 0),
    "taken back": ("program", "withdrawn", "withdrawn", None, 0),
    "crashed": ("program", "failed", "failed", "owner", 0),
    "orphaned": ("program", "stale", "stale", None, 0),
    "waiting": ("program", "pending", "pending", None, 0),
    "finished": ("training", "done", "done", "budget", 3),
    "never ran": ("training", "ended", "done", "owner", 0),
    "failed": ("training", "failed", "failed", "owner", 0),
    "stopped": ("training", "stopped", "denied", "owner", 2),
    "left": ("training", "abandoned", "abandoned", "owner", 1),
}
DATA, _, LABELS = made_up_table(0, columns=2)


def train(node, reason, folder, **options):
    options = {"checkpoint": folder / f"{reason}.safetensors", "approval_timeout": 0, "seed": 0, **options}
    return sy.fit(nn.Linear(2, 2), [node], "ward", rounds=3, reason=reason, progress=False, **options)


def play(site, ada, folder):
    site.run("data", "add", "ward", write_table(folder / "t.csv", DATA, LABELS), "--target", "label", "--epsilon", 3)
    site.run("data", "add", "gone", write_table(folder / "t.csv", made_up_table(1)[0]))
    ward = ada.datasets["ward"]

    collected = ward.data.mean(0).request("collected")
    site.approve(collected)
    collected.withdraw()
    site.approve(ward.data.sum(0).request("kept"))
    site.run("requests", "deny", ward.data.request("denied").id, "--note", "too much")
    ward.data.request("taken back").withdraw()
    with pytest.raises(sy.RequestFailedError):
        site.approve(torch.ones(2).send(ada)[ward.targets + 5].request("crashed"))
    ada.datasets["gone"].data.mean().request("orphaned")
    site.run("data", "remove", "gone")
    ward.data.amax(0).request("waiting")
    ward.count(epsilon=0.5)
    train(ada, "finished", folder, dp=sy.DP(1))

    def approved(reason):
        with pytest.raises(sy.RequestTimeoutError):
            train(ada, reason, folder)
        (job,) = (each.id for each in ada.requests.values() if each.reason == reason)
        site.run("requests", "approve", job)
        return job

    ada.channel.ask(m.CloseJob(approved("never ran"), True))
    with pytest.raises(sy.RequestFailedError):
        ada.channel.ask(m.JobStep(failed := approved("failed"), "round", "no round"))
    ada.channel.ask(m.CloseJob(failed, True))
    stopped = approved("stopped")

    def stop(done, model):
        if done.number == 2:
            site.run("requests", "deny", stopped)

    with pytest.raises(sy.TrainingError, match="is denied"):
        train(ada, "stopped", folder, callbacks=[stop])
    approved("left")
    train(ada, "left", folder, callbacks=[lambda *_: False])


def seen(site, ada):
    theirs = {each.reason: each.status for each in ada.requests.values()}
    return {
        row["reason"]: (row["kind"], row["status"], theirs[row["reason"]], row["decided_by"], row["released"]["times"])
        for row in site.run("requests", "list", "--json")
    }
