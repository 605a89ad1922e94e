"""Stock models need no approval, run vectorized, and give plain torch's gradient for each row."""

import pytest
import torch
from torch import nn

import syftnode as sy
from syftnode.datasets.row_source import RowSource
from syftnode.training.dp.clipping import RowGradients
from syftnode.training.dp.vetting import unvetted
from syftnode.training.mixing import reduces_over_rows
from syftnode.training.packing import Form
from tests.plans.stock import STOCK, TOKENS, VOCABULARY, Text

QUICK = "distilbert-sdpa-lora"
NAMES = [name for name in STOCK if "-" in name] + ["lstm", "gru", "attention", "encoder", "vision_transformer"]


def loss(output, _):
    return output.sin().mean()


def without_dropout(model):
    for module in model.modules():
        for name, value in vars(module).items():
            if type(value) is float and ("dropout" in name or (isinstance(module, nn.Dropout) and name == "p")):
                setattr(module, name, 1e-12)  # Its operators stay in the plan.
    return model


@pytest.mark.parametrize("name", [pytest.param(each, marks=[pytest.mark.slow] * (each != QUICK)) for each in NAMES])
def test_a_stock_model_is_vetted_and_vectorized(name):
    torch.manual_seed(0)
    model, make_rows = STOCK[name]()
    data, calls = make_rows(12), []
    plan = sy.Plan.from_module(without_dropout(model).train(), data[:2])
    program = plan.program
    state = {slot.name: tensor.detach() for slot, tensor in zip(program.state, plan.state_tensors(), strict=True)}
    trained = {name: each for name, each in model.named_parameters() if each.requires_grad}

    def forward(state, x):
        calls.append(1)
        return program(list(state.values()), [x], True)

    operators = [each.name for route in program.routes for each in route.operations]
    assert unvetted(operators, lambda: loss(forward(state, torch.zeros_like(data[:1])), None)) == []
    with torch.no_grad():
        assert not reduces_over_rows(lambda x: forward(state, x), Form.of(data), state.values())

    good = data
    if isinstance(model, Text):
        data[2, TOKENS:] = 0  # a mask that is all false
        data[0, 0], data[1, 0], good = VOCABULARY, -1, data[2:]
    expected = 0
    for row in good:
        found = torch.autograd.grad(loss(model(row[None]), None), list(trained.values()), materialize_grads=True)
        flat = torch.cat([each.flatten() for each in found]).double()
        expected = expected + flat * min(1, 0.1 / flat.norm())
    source = RowSource.of(data, data)
    gradients = RowGradients(forward, loss, state, list(trained), source, 12, written=program.written)
    calls.clear()
    total = torch.cat(list(gradients.clipped_sum(torch.arange(12), 0.1).values()))
    assert (total - expected).norm() < 1e-3 * expected.norm()
    assert len(calls) == 1
