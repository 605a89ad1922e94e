import torch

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
