"""The base of every kind of tensor, around a plain child."""

import copy

import pytest
import torch

import syftnode as sy


class Plain(sy.TensorLayer):
    @classmethod
    def around(cls, tensor):
        layer = cls.like(tensor)
        layer.child = tensor
        return layer


def test_operators_views_and_gradients_pass_through():
    x = torch.arange(6.0).view(2, 3)
    layer = Plain.around(x.clone())
    layer[0].mul_(2)
    layer.t_().requires_grad_().square().sum().backward()
    assert layer.grad.child.tolist() == [[0, 6], [4, 8], [8, 10]]
    assert copy.deepcopy(layer).child.equal(layer.child)
    with torch.inference_mode():
        assert layer[1].child.tolist() == [2, 4]


def test_a_kernel_that_conjugates_lazily_for_itself():
    matrix, target = torch.randn(5, 2, dtype=torch.cfloat), torch.randn(5, 1, dtype=torch.cfloat)
    result = torch.linalg.lstsq(Plain.around(matrix), Plain.around(target), driver="gels")
    assert result.residuals.child.equal(torch.linalg.lstsq(matrix, target, driver="gels").residuals)


def test_data_must_be_of_the_same_kind():
    with pytest.raises(sy.PlacementError, match="must be another"):
        Plain.around(torch.ones(1)).data = torch.ones(1)
