"""Code that torch runs or refuses according to its input's values. Each takes a table with five columns."""

import torch
from torch import linalg
from torch.nn import functional as F


def gram(x):
    return x.T @ x


def labels(x):
    return (x[:, 0] > 0).long()


def asserted(x, wrong):
    total = x.square().sum()
    torch._assert_async(total * (1 - 2 * wrong) > 0, "the total is not positive")
    return total


def singular(x, wrong):
    return gram(x) * (1 - wrong)


# With `wrong` at 0 each works. With 1 it fails, and the message has these words.
CHECKED = {
    "cholesky": (lambda x, wrong: linalg.cholesky(gram(x) * (1 - 2 * wrong)), "positive-definite"),
    "solve": (lambda x, wrong: linalg.solve(singular(x, wrong), x.sum(0)), "singular"),
    "inv": (lambda x, wrong: linalg.inv(singular(x, wrong)).trace(), "singular"),
    "pivots": (lambda x, wrong: linalg.lu_factor(singular(x, wrong)).pivots, "division by zero"),
    "matrix_power": (lambda x, wrong: linalg.matrix_power(singular(x, wrong), -2), "singular"),
    "tensorsolve": (lambda x, wrong: linalg.tensorsolve(singular(x, wrong), x.sum(0)), "singular"),
    "quantile": (lambda x, wrong: x.quantile(x[0, 0] * 0 + 0.5 + 0.501 * wrong), "must be in the range"),
    "assertion": (asserted, "the total is not positive"),
    "one_hot": (lambda x, wrong: F.one_hot(labels(x) + wrong, 2).sum(0), "out of bounds|smaller than num_classes"),
    "class": (lambda x, wrong: F.cross_entropy(x, labels(x) + 9 * wrong), "out of bounds"),
    "probability": (lambda x, wrong: F.binary_cross_entropy(x.sigmoid() + wrong, x * 0), "between 0 and 1"),
    "std": (lambda x, wrong: torch.normal(x, x.abs() * (1 - 2 * wrong)) * 0 + 1, "std >= 0"),
    "multinomial": (lambda x, wrong: torch.multinomial(x.abs() * (1 - 2 * wrong), 1) * 0, "element < 0"),
}
