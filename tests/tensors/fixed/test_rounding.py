"""Inside one operator, nothing is rounded to a unit and then magnified. All these inputs are exact at five digits."""

import pytest
import torch
from torch.nn import functional as F

from tests.tensors.fixed.values import assert_near

SMALL, LARGE = [0.004, -0.004, 0.003, -0.003], [3000.0, -1500.0, 250.0, 0.0]


def in_eval_mode(x, variance):
    return F.batch_norm(x[None], x * 0, variance, variance * 0 + 2)


@pytest.mark.parametrize(
    ("function", "operands"),
    [
        (torch.std, [[0.002, -0.002, 0.001, -0.001]]),
        (torch.std, [[0.003, -0.003] * 50]),
        (torch.std, [[7.0] * 3]),
        (torch.linalg.vector_norm, [[0.001] * 100]),
        (lambda x: F.layer_norm(x, [4]), [SMALL]),
        (lambda x: F.layer_norm(x, [4], eps=1e-12), [SMALL]),
        (lambda x: F.layer_norm(x, [4]), [LARGE]),
        (lambda x: F.layer_norm(x, [3]), [[1.0, 1.0, 1.00001]]),
        (lambda x: F.batch_norm(x[:, None], None, None, training=True), [[1.0, 1.0, 1.00001]]),
        (lambda x: F.batch_norm(x[:, None], None, None, training=True), [SMALL]),
        (in_eval_mode, [[2000.0, 0.004], [1234567.0, 0.00002]]),
        (lambda x, y: F.smooth_l1_loss(x, y, beta=1e-6), [[1.0, 2.0], [0.0, 0.0]]),
        (lambda x, y: F.smooth_l1_loss(x, y, beta=1e-4), [[0.14, 0.24], [0.0, 0.0]]),
        (lambda x, y: F.huber_loss(x, y, delta=1e-6), [[1000.0], [0.0]]),
        (lambda x: torch.addcmul(x, x, x, value=1e6), [[0.002]]),
        (lambda x, y: torch.addcdiv(x, x, y, value=-1e6), [[0.001], [1000.0]]),
        (lambda x: torch.addmm(x, x, x, alpha=1500.5), [[[0.002]]]),
        (lambda x: 1e-6 / x, [[0.0001]]),
        (lambda x: x // 0.000015, [[3.00001]]),
        (lambda x: x % 6.283185307, [[1000.0]]),
        (lambda x: torch.stack([x < 1e-6, x >= 1e-8, x == 1e-6, x > -1e-6]), [[0.0, 0.00001, -0.00001]]),
    ],
)
def test_small_intermediate_values_keep_their_digits(encode, function, operands):
    plain = [torch.tensor(each, dtype=torch.float64) for each in operands]
    assert_near(function(*map(encode, plain)), function(*plain), 3, 1e-4)
