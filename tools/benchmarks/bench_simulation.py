"""A round of `sy.simulate` over 1,000 small sites, beside a plain loop over the sites."""

import copy
import time
from functools import partial

import common
import torch
from small_sites import BATCH, RATE, SITES, WORKLOADS
from torch import nn

import syftnode as sy


def plain_round(model, data, targets, parts):
    start = copy.deepcopy(model.state_dict())
    total = {name: torch.zeros_like(each) for name, each in start.items()}
    for part in parts:
        model.load_state_dict(start)
        optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
        for rows in part[torch.randperm(len(part))].split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(data[rows]), targets[rows]).backward()
            optimizer.step()
        for name, each in model.state_dict().items():
            total[name].add_(each, alpha=len(part) / len(data))
    model.load_state_dict(total)


def compare(name):
    """The two take turns, round by round. The first of each is a warm-up, and ours has the setting up too."""
    model, data, targets, parts = WORKLOADS[name]()
    twin, ours, plain, ended = copy.deepcopy(model), [], [], time.perf_counter()

    def take_turn(*_):
        nonlocal ended
        start = time.perf_counter()
        ours.append(start - ended)
        plain_round(twin, data, targets, parts)
        ended = time.perf_counter()
        plain.append(ended - start)

    config, rounds = sy.TrainConfig(optimizer_args={"lr": RATE}, batch_size=BATCH), common.repeats(2) + 1
    run = sy.simulate(model, data, targets, config, rounds, split=parts, callbacks=[take_turn], progress=False)
    assert len(run.rounds[-1].participants) == SITES
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), atol=0.01, rtol=0)  # They shuffle differently.
    common.report("syftnode", f"sites.{name}", ours[1:], "s")
    common.report("syftnode", f"sites.{name}.first", ours[:1], "s")
    common.report("local", f"sites.{name}", plain[1:], "s")


if __name__ == "__main__":
    common.main({f"sites.{name}": partial(compare, name) for name in WORKLOADS})
