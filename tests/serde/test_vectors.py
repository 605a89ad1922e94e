import json
from pathlib import Path

import numpy as np
import pytest
import torch

import syftnode as sy
from syftnode.protocol import messages as m
from syftnode.serde import deserialize, serialize
from tests.serde.samples import describe


def weight():
    parameter = torch.nn.Parameter(torch.tensor([1.0]))
    parameter.grad, parameter.tags, parameter.description = torch.tensor([2.0]), {"#w"}, "weight"
    return parameter


VALUES = {
    "nil": None,
    "true": True,
    "1": 1,
    "1.0": 1.0,
    "0.1": 0.1,
    "-0.0": -0.0,
    "NaN": float("nan"),
    "-Infinity": float("-inf"),
    "1e300": 1e300,
    "2^53 - 1": 2**53 - 1,
    "2^53 + 1": 2**53 + 1,
    "-2^63": -(2**63),
    "2^64 - 1": 2**64 - 1,
    "2^64": 2**64,
    "-2^63 - 1": -(2**63) - 1,
    "text": "größe 😀",
    "bytes 00 ff": b"\x00\xff",
    "complex 1 - 2.5i": 1 - 2.5j,
    "empty list": [],
    "list [1, [2]]": [1, [2]],
    "tuple (1, 2)": (1, 2),
    "dict {1: 'a', 'b': nil}": {1: "a", "b": None},
    "slice 1::2": slice(1, None, 2),
    "ellipsis": ...,
    "dtype float32": torch.float32,
    "size (2, 3)": torch.Size((2, 3)),
    "float32 tensor [1, -0, NaN]": torch.tensor([1, -0.0, float("nan")]),
    "int64 tensor 2^53 + 1, no dimensions": torch.tensor(2**53 + 1),
    "empty float64 tensor of shape (0, 3)": torch.zeros(0, 3, dtype=torch.float64),
    "bool tensor [true, false]": torch.tensor([True, False]),
    "bfloat16 tensor [1, -2]": torch.tensor([1, -2], dtype=torch.bfloat16),
    "complex64 tensor [1 + 2i]": torch.tensor([1 + 2j]),
    "uint8 tensor [[1, 3, 5], [2, 4, 6]], column-major": torch.tensor([[1, 2], [3, 4], [5, 6]], dtype=torch.uint8).T,
    "float32 parameter [1] with gradient [2], a tag and a description": weight(),
    "big-endian int16 numpy array [1, 256]": np.array([1, 256], ">i2"),
    "Hello": m.Hello((1,)),
    "Operation: 3 = add.Tensor(1, 'b', alpha=2.0)": m.Operation(
        "add.Tensor", (m.Ref(1), m.Ref("b")), (3,), (("alpha", 2.0),)
    ),
    "Batch: delete 1, then call 7 to get 'b'": m.Batch((m.ForceDelete((1,)), m.Call(7, m.ObjectRequest("b")))),
    "Reply nil": m.Reply(7),
    "Failure with no request": m.Failure(None, "quota", "no room"),
    "Chunk": m.Chunk(0, 4, 2, b"\x01\x02"),
    "Cancel": m.Cancel(),
}


def each_frame(file):
    vectors = json.loads((Path(__file__).parents[1] / "vectors" / file).read_bytes())["vectors"]
    cases = [
        pytest.param(vector, codec, to_bytes(vector[codec]), id=f"{codec}: {vector['name']}")
        for vector in vectors
        for codec, to_bytes in (("json", str.encode), ("msgpack", bytes.fromhex))
        if codec in vector
    ]
    return pytest.mark.parametrize(("vector", "codec", "frame"), cases)


@each_frame("valid.json")
def test_valid(vector, codec, frame):
    value = VALUES[vector["name"]]
    assert describe(deserialize(frame, codec)) == describe(value)
    assert (serialize(value, codec) == frame) == vector.get("canonical", True)


@each_frame("invalid.json")
def test_invalid(vector, codec, frame):
    with pytest.raises(sy.SyftError) as refusal:
        deserialize(frame, codec)
    assert refusal.value.code == vector["error"]
