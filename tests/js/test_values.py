"""Both languages read each other's frames alike."""

import re
import struct

import pytest
import torch

import syftnode as sy
from syftnode.protocol import errors
from tests.js.tools import JS, client, javascript, run


@pytest.mark.parametrize("suite", sorted(path.name for path in (JS / "test").glob("*.test.js")))
def test_the_suites_that_need_no_node(suite):
    client()
    report = run("node", "--test-reporter=tap", f"test/{suite}").decode()
    assert int(re.search(r"^# pass (\d+)", report, re.MULTILINE)[1]) > 5


def test_numbers_that_javascript_would_change(codec):
    values = [2**53 + 1, float("nan"), -0.0, 1.0, 1, torch.zeros(0, 3), torch.tensor([1.5, -2.5], dtype=torch.float64)]
    from_python, from_javascript = javascript(
        """
        // At each alignment of the frame, and so of the tensor's bytes inside it.
        let read;
        const expected = [2n ** 53n + 1n, NaN, -0, float(1), 1, tensor([], { shape: [0, 3] })];
        expected.push(new sy.Tensor("float64", [2], Float64Array.of(9, 1.5, -2.5, 9).subarray(1, 3)));
        for (let offset = 0; offset < 8; offset++) {
          const buffer = new Uint8Array(offset + given.frame.length);
          buffer.set(given.frame, offset);
          read = sy.deserialize(buffer.subarray(offset), given.codec);
          assert.deepEqual(read, expected);
        }
        return [read, expected].map((value) => sy.serialize(value, given.codec));
        """,
        frame=sy.serde.serialize(values, codec),
        codec=codec,
    )
    assert from_python == from_javascript == sy.serde.serialize(values, codec)
    big, nan, zero, whole, one, empty, _ = sy.serde.deserialize(from_javascript, codec)
    assert (big, type(whole), type(one), empty.shape) == (2**53 + 1, float, int, (0, 3))
    assert nan != nan
    assert struct.pack("d", zero) == struct.pack("d", -0.0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_floats_are_widened_and_rounded_as_by_torch(dtype):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    steps = every[every.isfinite()].double().sort().values
    halfway = ((steps[1:] + steps[:-1]) / 2).float()
    near = torch.cat([halfway, halfway.nextafter(halfway * 2), halfway.nextafter(halfway * 0), every.float()])
    near = torch.cat([near, torch.tensor([65519.9, 65520.0, 3.4e38, -1e-45])])
    widened, narrowed = javascript(
        "return [tensor(given.every.data), tensor(given.near.data, { dtype: given.every.dtype })];",
        every=every,
        near=near,
    )
    torch.testing.assert_close(widened, every.float(), rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(narrowed, near.to(dtype), rtol=0, atol=0, equal_nan=True)


def test_every_error_has_the_same_name_code_and_parent():
    kinds = [kind for kind in vars(errors).values() if isinstance(kind, type) and issubclass(kind, sy.SyftError)]
    expected = {kind.__name__: [kind.code, kind.__bases__[0].__name__.replace("Exception", "Error")] for kind in kinds}
    found = javascript(
        """
        const kinds = Object.values(sy).filter((kind) => kind.prototype instanceof Error);
        const parent = (kind) => new (Object.getPrototypeOf(kind))("").name;
        return new Map(kinds.map((kind) => [new kind("").name, [new kind("").code, parent(kind)]]));
        """
    )
    assert found == expected
