"""Plans of stock models compute what the models do."""

import pytest
import torch
from torch import nn
from torch.nn.utils import rnn

import syftnode as sy
from syftnode.protocol.errors import PlanError
from tests.plans.models import loss_of
from tests.plans.stock import STOCK, Picked

QUICK = "distilbert-sdpa-lora"


def outcome(code, model, rows):
    torch.manual_seed(1)
    output = code(rows)
    trained = [each for each in model.parameters() if each.requires_grad]
    return output, torch.autograd.grad(loss_of(output), trained, materialize_grads=True)


@pytest.mark.parametrize("name", [pytest.param(each, marks=[pytest.mark.slow] * (each != QUICK)) for each in STOCK])
def test_a_stock_model_has_the_same_outputs_and_gradients_as_a_plan(name, tmp_path):
    torch.manual_seed(0)
    model, make_rows = STOCK[name]()
    plan = sy.Plan.from_module(model, torch.zeros_like(make_rows(2)))
    plan.save(tmp_path / "plan")
    assert sy.Plan.load(tmp_path / "plan").digest == plan.digest
    for training, size in ((True, 3), (True, 1), (False, 5), (False, 1)):
        rows = make_rows(size)
        torch.testing.assert_close(
            outcome(plan.train(training), model, rows), outcome(model.train(training), model, rows)
        )


@pytest.mark.parametrize("lengths", [lambda x: (x[..., 0] != 0).sum(1).cpu(), lambda x: torch.full((len(x),), 4)])
@pytest.mark.parametrize("in_order", [False, True])
def test_packed_sequences_are_refused_with_the_way_out(lengths, in_order):
    def last_state(lstm, x):
        return lstm(rnn.pack_padded_sequence(x, lengths(x), batch_first=True, enforce_sorted=in_order))[1][0][-1]

    with pytest.raises(PlanError, match=r"pack_padded_sequence.*mask"):
        sy.Plan.from_module(Picked(nn.LSTM(3, 4, batch_first=True), last_state), torch.zeros(2, 5, 3))


def test_a_failure_names_the_inputs_and_no_example():
    with pytest.raises(PlanError, match=r"running it on float32\[2, 5\] raised") as caught:
        sy.Plan.from_module(nn.Linear(3, 4), torch.zeros(2, 5))
    assert "example" not in str(caught.value)
