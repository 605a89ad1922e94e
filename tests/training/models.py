"""Modules in the form that a site sees."""

import copy

import torch
from torch import nn

from syftnode.federated.state import model_state


def as_function(model, frozen=()):
    """The forward function, state and layout."""
    shell = copy.deepcopy(model)
    return lambda state, x: torch.func.functional_call(shell, state, (x,)), *model_state(model, frozen)[:2]


def network(*middle):
    return nn.Sequential(nn.Linear(4, 5), *middle, nn.Tanh(), nn.Linear(5, 3))


def table(rows=22):
    return torch.randn(rows, 4), torch.randint(3, (rows,))
