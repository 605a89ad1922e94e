import pytest
import torch

from tests.compat.client import NodeSaid, detailed

X, Y = torch.tensor([[1.5, -2.0], [0.125, 4.0]]), torch.tensor([[2.0, 0.5], [-3.0, 0.25]])


@pytest.fixture
def fixed(client):
    return lambda tensor, **settings: client.call("fix_prec", client.send(tensor), **settings)


def integers(client, pointer):
    return detailed(client.get(pointer)[1][2][1][8])


def test_products_and_quotients_truncate_toward_zero(client, fixed):
    x, y = fixed(torch.tensor([0.125, -0.125])), fixed(torch.tensor([0.375, 0.375]))
    assert integers(client, client.call("__mul__", x, y)).tolist() == [46, -46]
    assert integers(client, client.call("__truediv__", x, y)).tolist() == [333, -333]
    assert integers(client, client.call("__truediv__", x, 2)).tolist() == [62, -62]


@pytest.mark.parametrize(
    ("name", "others"),
    [
        *((name, (other,)) for name in ("__add__", "__sub__", "__mul__", "div", "__gt__") for other in (Y, 2, 0.5)),
        *((name, (2,)) for name in ("__rsub__", "__rmul__", "__rtruediv__", "__pow__")),
        *((name, ()) for name in ("t", "sum", "mean", "sigmoid", "relu", "abs", "__neg__", "argmax")),
        *(("matmul", (Y,)), ("addmm", (Y, Y)), ("__getitem__", (1,)), ("add_", (2, Y)), ("mul_", (Y,)), ("relu_", ())),
    ],
)
@pytest.mark.parametrize("others_are_fixed", [True, False])
def test_results_are_those_of_the_values(client, fixed, name, others, others_are_fixed):
    x, send = fixed(X), fixed if others_are_fixed else client.send
    result = client.call(name, x, *(send(each) if isinstance(each, torch.Tensor) else each for each in others))
    got = client.compute("float_prec", x if name in ("add_", "mul_", "relu_") else result)
    torch.testing.assert_close(got, getattr(X.clone(), name)(*others).float(), rtol=0, atol=1e-3)


def test_a_view_writes_through(client, fixed):
    x = fixed(X)
    client.call("__iadd__", client.call("__getitem__", x, 0), 1)
    client.call("__setitem__", x, (1, 1), 0.5)
    assert client.compute("float_prec", x).tolist() == [[2.5, -1.0], [0.125, 0.5]]


def test_what_does_not_fit_is_an_error(client, fixed):
    large = fixed(torch.tensor([4e6]))
    for attempt in (
        lambda: client.call("__mul__", large, large),
        lambda: client.call("exp", large),
        lambda: fixed(torch.tensor([float("nan")])),
        lambda: fixed(torch.tensor([4e6]), dtype="int"),
        lambda: fixed(X, precision_fractional=30),
    ):
        with pytest.raises(NodeSaid, match="RangeError"):
            attempt()
    with pytest.raises(NodeSaid, match="EncodingError"):
        client.call("__add__", fixed(X), fixed(X, precision_fractional=1))
