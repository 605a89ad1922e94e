import torch
from torch import nn

import syftnode as sy

UNIT = 10**5


def floats(x):
    x = x.detach()
    return (x.get() if x.is_remote else x).float_precision(torch.float64)


def from_units(units, storage="int64"):
    """A tensor that is exactly so many units in the last place."""
    child = torch.tensor(units).fix_precision(storage=storage).child
    kind = sy.CRTPrecisionTensor if storage == "crt" else sy.FixedPrecisionTensor
    return kind(child, scale=UNIT, stands_for=torch.float64)


def units(x):
    return [value * UNIT for value in (x.get() if x.is_remote else x).fractions()]


def assert_near(actual, expected, units=1, relative=0.0):
    assert actual.dtype is expected.dtype or (actual.is_floating_point() and expected.dtype is torch.float64)
    torch.testing.assert_close(floats(actual), expected.detach().double(), atol=units * 1.001 / UNIT, rtol=relative)


def assert_right(actual, expected, error=1e-3, each=False):
    """To within that share of the largest value, or of each."""
    actual, expected = actual.detach(), expected.detach().double()
    while isinstance(actual, sy.PointerTensor) or actual.is_remote:
        actual = actual.get()
    rtol, atol = (error, 0) if each else (0, error * expected.abs().max().item())
    torch.testing.assert_close(actual.float_precision(torch.float64), expected, rtol=rtol, atol=atol)


def check_decoder(place, rows):
    """At 250 rows the mean's slope is just over half a unit, and at 256 just under."""
    model, z, images = nn.Linear(4, 784), torch.randn(rows, 4), torch.rand(rows, 784)
    secret = place(model.copy())
    (secret(place(z)) - place(images)).square().mean().backward()
    (model(z) - images).square().mean().backward()
    for ours, theirs in zip(secret.parameters(), model.parameters(), strict=True):
        assert_right(ours.grad, theirs.grad)
