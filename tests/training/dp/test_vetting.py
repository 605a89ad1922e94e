"""What may run on a budget, with no owner to look."""

import pytest
import torch
from torch.nn import functional as F

from syftnode.training.dp.vetting import NeverRaising, unvetted

aten = torch.ops.aten
X, K = torch.zeros(1, 4), torch.zeros(1, dtype=torch.int64)


@pytest.mark.parametrize(
    ("run", "obstacle"),
    [
        (lambda: K // (K + 1), "integer division"),
        (lambda: K.clone().remainder_(3), "integer division"),
        (lambda: aten.where.default(X > 0), "nonzero in where, whose size depends on the row"),
        (lambda: X.repeat(K.sum() + 1, 1), "local_scalar_dense in repeat, which reads a row's value"),
        (
            lambda: F.scaled_dot_product_attention(X[None, None], X[None, None], torch.zeros(1, 1, 8, 4)),
            "scaled_dot_product_attention, which fails on a row of zeros",
        ),
        (lambda: aten.index.Tensor(X, [X > 0]), "index by a mask"),
        (
            lambda: aten.gather.out(X, 1, K[None], out=torch.zeros(1, 1)),
            "gather with its tensors by keyword or with out=",
        ),
        (lambda: aten.gru.data(X, K + 1, X[None], [], False, 1, 0.0, False, False), "gru on packed sequences"),
        (lambda: F.embedding(K, X.clone(), max_norm=1), "embedding with max_norm"),
        (lambda: K // (K + 1) if torch.is_grad_enabled() else K, "integer division"),
        (lambda: K if torch.is_grad_enabled() else K // (K + 1), "integer division"),
        (lambda: aten.embedding.default(weight=X, indices=K), "by keyword"),
    ],
)
def test_a_vetted_operator_used_in_a_way_that_a_row_could_steer(run, obstacle):
    assert obstacle in " ".join(unvetted(["add.Tensor"], run))


def test_ordinary_layers_and_losses_pass():
    def run():
        attended = F.scaled_dot_product_attention(*[F.embedding(K, X)[None, None]] * 3)
        return F.cross_entropy(F.layer_norm(F.dropout(attended[0, 0] / 2), (4,)), K)

    assert unvetted(["embedding", "_to_copy", "div_.Tensor", "gather", "number.mul"], run) == []
    unknown, known = unvetted(["linalg_inv", "gather", "one_hot"], run)
    assert unknown.startswith("linalg_inv, which nobody has checked")
    assert known == "one_hot, which raises on a value out of range (compare with torch.arange, or use nn.Embedding)"


@pytest.mark.parametrize(
    ("call", "good", "bad"),
    [
        (lambda k: F.cross_entropy(torch.arange(4.0)[None], k), [3], [4]),
        (
            lambda k: aten.cross_entropy_loss.default(torch.arange(4.0)[None, :, None].repeat(1, 1, 2), k, None, 1, 9),
            [[2, 9]],
            [[2, -1]],
        ),
        (lambda k: F.nll_loss(torch.arange(4.0)[None], k), [1], [7]),
        (lambda k: F.embedding(k, torch.eye(3)), [2], [3]),
        (lambda k: aten.embedding.default(torch.eye(3), k), [2], [-1]),
        (lambda k: aten.gather.default(torch.eye(3), 1, k), [[2]], [[-1]]),
        (lambda k: aten.index_select.default(torch.eye(3), 1, k), [2], [3]),
        (lambda k: aten.index.Tensor(torch.eye(3), [k, k[:1] * 0]), [-3], [-4]),
        (lambda k: aten.index.Tensor(torch.eye(3), [k[:1] * 0, k]), [2], [3]),
        (lambda k: F.cross_entropy(torch.arange(4.0)[None], k.byte()), [3], [156]),  # -100, as a byte
        (lambda p: F.binary_cross_entropy(p, torch.ones(1)), [0.3], [1.5]),
    ],
)
def test_a_bad_value_gives_nan_where_it_would_raise(call, good, bad):
    expected = call(torch.tensor(good))
    with pytest.raises((RuntimeError, IndexError)):
        call(torch.tensor(bad))
    with NeverRaising():
        assert call(torch.tensor(good)).equal(expected)
        assert call(torch.tensor(bad)).isnan().all()
