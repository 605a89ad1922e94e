import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import * as sy from "syftnode";

const { Float, float, Tensor, tensor } = sy;
const load = (name) => JSON.parse(readFileSync(new URL(`../../tests/vectors/${name}.json`, import.meta.url))).vectors;
const framesOf = (vector) =>
  ["msgpack", "json"]
    .filter((codec) => codec in vector)
    .map((codec) => [codec, codec === "json" ? vector.json : Buffer.from(vector.msgpack, "hex")]);

/** Records are compared by their fields, since their classes are not public. */
function fields(value) {
  if (value?.constructor?.name !== "Record") return Array.isArray(value) ? value.map(fields) : value;
  return Object.fromEntries(Object.entries(value).map(([name, field]) => [name, fields(field)]));
}

const VALUES = {
  nil: null,
  true: true,
  1: 1,
  "1.0": new Float(1),
  0.1: 0.1,
  "-0.0": -0,
  NaN: NaN,
  "-Infinity": -Infinity,
  "1e300": 1e300,
  "2^53 - 1": 2 ** 53 - 1,
  "2^53 + 1": 2n ** 53n + 1n,
  "-2^63": -(2n ** 63n),
  "2^64 - 1": 2n ** 64n - 1n,
  "2^64": 2n ** 64n,
  "-2^63 - 1": -(2n ** 63n) - 1n,
  text: "größe 😀",
  "bytes 00 ff": Uint8Array.of(0, 255),
  "complex 1 - 2.5i": { real: 1, imaginary: -2.5 },
  "empty list": [],
  "list [1, [2]]": [1, [2]],
  "tuple (1, 2)": [1, 2],
  "dict {1: 'a', 'b': nil}": new Map().set(1, "a").set("b", null),
  "slice 1::2": new sy.Slice([1, null, 2]),
  ellipsis: {},
  "dtype float32": { name: "float32" },
  "size (2, 3)": new sy.Size([2, 3]),
  "float32 tensor [1, -0, NaN]": new Tensor("float32", [3], Float32Array.of(1, -0, NaN)),
  "int64 tensor 2^53 + 1, no dimensions": new Tensor("int64", [], BigInt64Array.of(2n ** 53n + 1n)),
  "empty float64 tensor of shape (0, 3)": new Tensor("float64", [0, 3], new Float64Array()),
  "bool tensor [true, false]": new Tensor("bool", [2], Uint8Array.of(1, 0)),
  "bfloat16 tensor [1, -2]": new Tensor("bfloat16", [2], Float32Array.of(1, -2)),
  "complex64 tensor [1 + 2i]": new Tensor("complex64", [1], Float32Array.of(1, 2)),
  "uint8 tensor [[1, 3, 5], [2, 4, 6]], column-major": new Tensor("uint8", [2, 3], Uint8Array.of(1, 3, 5, 2, 4, 6)),
  "float32 parameter [1] with gradient [2], a tag and a description": Object.assign(tensor([1]), {
    parameter: true,
    requiresGrad: true,
    grad: tensor([2]),
    tags: ["#w"],
    description: "weight",
  }),
  "big-endian int16 numpy array [1, 256]": new sy.NumpyValue(">i2", [2], Uint8Array.of(0, 1, 1, 0)),
  Hello: { versions: [1] },
  "Operation: 3 = add.Tensor(1, 'b', alpha=2.0)": {
    name: "add.Tensor",
    args: [{ id: 1 }, { id: "b" }],
    results: [3],
    kwargs: [["alpha", float(2)]],
  },
  "Batch: delete 1, then call 7 to get 'b'": { messages: [{ ids: [1] }, { request: 7, message: { id: "b" } }] },
  "Reply nil": { request: 7, value: null },
  "Failure with no request": { request: null, code: "quota", text: "no room" },
  Chunk: { blob: 0, size: 4, offset: 2, data: Uint8Array.of(1, 2) },
  Cancel: {},
};

for (const vector of load("valid")) {
  test(`valid: ${vector.name}`, () => {
    assert.ok(vector.name in VALUES, "this vector needs its value above");
    for (const [codec, frame] of framesOf(vector)) {
      const value = sy.deserialize(codec === "json" ? frame : new Uint8Array(frame), codec);
      assert.deepEqual(fields(value), VALUES[vector.name]);
      // This client writes every tensor in row-major order.
      if (vector.canonical === false || vector.name.includes("column-major")) continue;
      assert.equal(Buffer.from(sy.serialize(value, codec)).toString("hex"), Buffer.from(frame).toString("hex"));
    }
  });
}

for (const vector of load("invalid")) {
  test(`invalid: ${vector.name}`, () => {
    for (const [codec, frame] of framesOf(vector)) {
      assert.throws(() => sy.deserialize(frame, codec), { code: vector.error }, codec);
    }
  });
}

test("a damaged frame gives a value or a SyftError, and nothing else", () => {
  let seed = 1;
  const random = (below) => (seed = (seed * 48271) % 2147483647) % below;
  const sample = sy.plan([[-1, 3]], (x, { w }) => ({ y: x.linear(w).add(tensor(1)) }), {
    state: { w: tensor([[1, 2, 3]]) },
  });
  const frames = load("valid").flatMap(framesOf);
  frames.push(...["msgpack", "json"].flatMap((codec) => Array(20).fill([codec, sy.serialize(sample, codec)])));
  for (let round = 0; round < 20_000; round++) {
    const [codec, whole] = frames[random(frames.length)];
    const frame = Buffer.from(whole);
    frame[random(frame.length)] = random(2) ? random(256) : frame[random(frame.length)];
    try {
      sy.deserialize(frame, codec);
    } catch (error) {
      assert.ok(error instanceof sy.SyftError, `${error.stack} for ${frame.toString("hex")}`);
    }
  }
});
