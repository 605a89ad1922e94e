"""Tables on VirtualWorkers, and the plain torch that `fit` must equal on their pooled rows."""

import copy

import numpy as np
import torch

import syftnode as sy
from tests import trials

COLUMNS = ["age", "bp", "grade"]
STEP = {"optimizer_args": {"lr": 0.5}, "batch_size": 10_000}


def ward(rows=240, seed=0):
    """`late` marks the rows that are held out, so that a test knows which they are."""
    frame = trials.trial(seed, rows)
    frame.loc[::17, "bp"] = np.nan
    return frame.assign(late=(np.arange(rows) % 4 == 1).astype(int))


def parts(frame, **options):
    table = trials.virtual(frame, **options)
    return table.where("late == 0"), table.where("late == 1")


def tensor(values):
    return torch.tensor(np.asarray(values, np.float32))


def stepped(model, loss, rate=0.5):
    """A copy, after one step of SGD on `loss(copy)`."""
    model = copy.deepcopy(model).train()
    optimizer = torch.optim.SGD([each for each in model.parameters() if each.requires_grad], rate)
    loss(model).backward()
    optimizer.step()
    return model


def assert_same(model, expected):
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=1e-4, atol=1e-6)


def fit(model, table, config, rounds=1, **options):
    return sy.fit(model, table, config, rounds, progress=False, **options)
