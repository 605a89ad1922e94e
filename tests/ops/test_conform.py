"""A wrong prediction gives the right values or an error."""

import pytest
import torch

import syftnode as sy
from syftnode.ops.conform import conform, matches
from syftnode.ops.layout import Layout

X = torch.arange(6.0).view(2, 3) * (1 + 2j)


@pytest.mark.parametrize("real", [X, X.conj(), X.T.contiguous().T, torch._neg_view(X)])
@pytest.mark.parametrize("assumed", [X, X.conj(), X.T.contiguous().T, torch.zeros(4, 4).cfloat()[1:3, 1:]])
def test_values_are_kept_in_the_assumed_layout(real, assumed):
    wire = Layout.of(assumed).wire
    fitted = conform(real, wire, shares_memory=False)
    assert matches(fitted, wire)
    assert fitted.equal(real)


@pytest.mark.parametrize("assumed", [X.T, X.cdouble(), X[:1].expand(2, 3)])
def test_a_layout_that_cannot_hold_the_values_is_an_error(assumed):
    with pytest.raises(sy.OperationError, match="client worked out"):
        conform(X, Layout.of(assumed).wire, shares_memory=False)


def test_a_view_is_never_copied_to_fit():
    with pytest.raises(sy.OperationError, match="strides"):
        conform(X, Layout.of(X.T.contiguous().T).wire, shares_memory=True)
    row = X[:1]
    assert conform(row, Layout.of(row.as_strided((1, 3), (9, 1))).wire, True).data_ptr() == X.data_ptr()
