"""Runs both passes over some sites, through the secure sum's fixed point."""

import numpy as np
import torch

from syftnode.training.metrics import Measuring, Pooling, Tally
from syftnode.training.metrics.names import TASKS

CLASSIFIER = [name for name, tasks in TASKS.items() if "binary" in tasks]


def added(vectors):
    assert all(each.dtype == np.float64 and abs(each).max(initial=0) < 2**39 / 1000 for each in vectors)
    return sum(np.rint(each * 2**24).astype(np.int64) for each in vectors) / 2**24


def pooled(names, output, targets, sites=3, batch=4096, classes=(), **form):
    """The figures over all, and a function that gives one site's. `sites` is their number, or each row's site."""
    output, targets = torch.as_tensor(output), torch.as_tensor(targets)
    measuring = Measuring.of(names, output.shape[1:], targets.shape[1:], **form)
    where = np.arange(len(targets)) % sites if isinstance(sites, int) else sites
    tallies = [Tally(measuring) for _ in range(where.max() + 2)]  # The last has no rows.
    for site, tally in enumerate(tallies):
        for rows in torch.from_numpy(np.flatnonzero(where == site)).split(batch):
            tally.add(output[rows], targets[rows], None, None)
    pooling, firsts = Pooling(measuring), [tally.first() for tally in tallies]
    question = pooling.question(added(firsts))
    seconds = [tally.second(question) for tally in tallies]
    assert {(len(a), len(b)) for a, b in zip(firsts, seconds, strict=True)} == {measuring.lengths}
    overall = pooling.figures(added(firsts), added(seconds), classes)
    return overall, lambda site: pooling.figures(firsts[site], seconds[site], classes)
