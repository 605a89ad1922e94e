/** Tensors on this side: a dtype, a shape and a typed array in row-major order. */

import { RangeError as OutOfRangeError, SerializationError } from "../errors.ts";
import { BOOLEAN, DATA, optional, row, SHAPE, TEXT, VALUE } from "./fields.ts";
import { BFLOAT16, FLOAT16, type HalfFormat } from "./halves.ts";
import { DIMENSIONS } from "./limits.ts";
import { elements, TAGS } from "./python.ts";
import { Float, isInteger, malformed, type Tree } from "./tree.ts";
import { type Reader, register, SIMPLIFY, type Writer } from "./values.ts";

export const [PARAMETER, TENSOR] = [13, 14];

/** In the order in which a typed array's own dtype is looked for. */
const ARRAYS = {
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  float32: Float32Array,
  float64: Float64Array,
  bool: Uint8Array,
  float16: Float32Array,
  bfloat16: Float32Array,
  complex32: Float32Array,
  complex64: Float32Array,
  complex128: Float64Array,
};
const HALVES: Partial<Record<DType, HalfFormat>> = { float16: FLOAT16, bfloat16: BFLOAT16, complex32: FLOAT16 };
/** torch has these too, but JavaScript has nothing to hold them in. */
const FOREIGN = /^(float[48]_\w+|u?int[1-7]|bits\w+)$/;

export type DType = keyof typeof ARRAYS;
export type TypedArray = (typeof ARRAYS)[DType]["prototype"];
export type Scalar = number | bigint | boolean;
export type Nested = Scalar | Float | TypedArray | Uint8ClampedArray | readonly Nested[];

const isDType = (name: string): name is DType => Object.hasOwn(ARRAYS, name);
const partsOf = (dtype: DType) => (dtype.startsWith("complex") ? 2 : 1);
export const isInexact = (dtype: string) => /float|complex/.test(dtype);

const FIELDS = row({
  dtype: TEXT,
  shape: SHAPE,
  data: DATA,
  strides: optional(SHAPE),
  requiresGrad: optional(BOOLEAN),
  grad: VALUE,
  tags: TAGS,
  description: optional(TEXT),
});

/** A `bool` is 0 or 1, a complex number is two items with the real part first, and 16-bit floats are widened. */
export class Tensor {
  declare tags?: readonly string[];
  declare description?: string;
  declare requiresGrad?: boolean;
  declare grad?: Tensor;
  /** Whether Python has it as an `nn.Parameter`. */
  declare parameter?: boolean;

  /** This shares `data`, where `tensor()` copies it. */
  constructor(
    readonly dtype: DType,
    readonly shape: readonly number[],
    readonly data: TypedArray,
  ) {
    const sized = shape.length <= DIMENSIONS && shape.every((size) => isInteger(size) && size >= 0);
    if (!sized || data.length !== elements(shape) * partsOf(checkDType(dtype))) {
      throw new SerializationError(`${data.length} numbers do not make a ${dtype} tensor of shape [${shape}]`);
    }
    if (!(data instanceof ARRAYS[dtype])) {
      throw new SerializationError(`${dtype} is held in a ${ARRAYS[dtype].name}; tensor() converts to it`);
    }
  }

  /** The values as nested arrays. A complex number is a pair. */
  toArray(): Nested {
    const shape = partsOf(this.dtype) === 2 ? [...this.shape, 2] : this.shape;
    let at = 0;
    const next = () => (this.dtype === "bool" ? this.data[at++] !== 0 : this.data[at++]);
    const level = (depth: number): Nested =>
      depth === shape.length ? next() : Array.from({ length: shape[depth] }, () => level(depth + 1));
    return level(0);
  }

  /** The only value. */
  item(): Scalar {
    if (this.data.length !== 1) throw new SerializationError(`item() needs one number, not ${this.data.length}`);
    return this.dtype === "bool" ? this.data[0] !== 0 : this.data[0];
  }

  [SIMPLIFY](writer: Writer): Tree {
    const half = HALVES[this.dtype];
    let held: ArrayBufferView = this.data;
    if (half) held = Uint16Array.from(this.data as Float32Array, half.narrow);
    if (this.dtype === "bool") held = (this.data as Uint8Array).map((byte) => Math.min(byte, 1));
    const fields = FIELDS.write(writer, {
      dtype: this.dtype,
      shape: [...this.shape],
      data: new Uint8Array(held.buffer, held.byteOffset, held.byteLength),
      strides: null,
      requiresGrad: this.requiresGrad || null,
      grad: this.grad,
      tags: this.tags ?? [],
      description: this.description ?? null,
    });
    return [this.parameter ? PARAMETER : TENSOR, fields];
  }
}

export function checkDType(name: string): DType {
  if (isDType(name)) return name;
  throw new SerializationError(`there is no dtype ${JSON.stringify(name)} here; use ${Object.keys(ARRAYS).join(", ")}`);
}

const isSequence = (value: unknown): value is ArrayLike<Nested> =>
  Array.isArray(value) || (ArrayBuffer.isView(value) && "length" in value);

function flatten(values: Nested): [shape: number[], flat: ArrayLike<Scalar>] {
  if (ArrayBuffer.isView(values) && isSequence(values)) return [[values.length], values];
  const shape: number[] = [];
  for (let first: Nested = values; isSequence(first) && shape.length <= DIMENSIONS; first = first[0])
    shape.push(first.length);
  const flat: Scalar[] = [];
  const visit = (value: unknown, depth: number): void => {
    const leaf = value instanceof Float ? value.value : value;
    if (isSequence(leaf) && leaf.length === shape[depth]) {
      for (let index = 0; index < leaf.length; index++) visit(leaf[index], depth + 1);
    } else if (depth === shape.length && ["number", "bigint", "boolean"].includes(typeof leaf)) {
      flat.push(leaf as Scalar);
    } else {
      throw new SerializationError("a tensor is made of numbers, in arrays of equal lengths");
    }
  };
  visit(values, 0);
  return [shape, flat];
}

function defaultDType(flat: ArrayLike<Scalar>): DType {
  if (flat instanceof Uint8ClampedArray) return "uint8";
  const own = (Object.keys(ARRAYS) as DType[]).find((name) => flat instanceof ARRAYS[name]);
  const all = (kind: string) => flat.length > 0 && Array.prototype.every.call(flat, (item) => typeof item === kind);
  return own ?? (all("boolean") ? "bool" : all("bigint") ? "int64" : "float32");
}

function convert(flat: ArrayLike<Scalar>, dtype: DType): TypedArray {
  const data = new ARRAYS[dtype](flat.length);
  const half = HALVES[dtype];
  if (flat instanceof ARRAYS[dtype] && !half && dtype !== "bool") {
    data.set(flat as never);
    return data;
  }
  const [inexact, big] = [isInexact(dtype), dtype.endsWith("int64")];
  for (let index = 0; index < flat.length; index++) {
    const given = flat[index];
    let value: number | bigint = dtype === "bool" ? Number(Number(given) !== 0) : Number(given);
    if (big && (typeof given === "bigint" || Number.isSafeInteger(value))) value = BigInt(given);
    if (!big || typeof value === "bigint") data[index] = half ? half.widen(half.narrow(value as number)) : value;
    if (!inexact && data[index] !== value) {
      throw new OutOfRangeError(
        `item ${index} does not fit ${dtype} exactly; round it, or use a bigint or a wider dtype`,
      );
    }
  }
  return data;
}

/**
 * A tensor with a copy of the values: a number, nested arrays or a typed array. Without a `dtype`, a typed array keeps
 * its own, booleans are `bool`, bigints `int64` and numbers `float32`. Complex numbers are pairs.
 */
export function tensor(values: Nested, options: { dtype?: DType; shape?: readonly number[] } = {}): Tensor {
  const [shape, flat] = flatten(values);
  const dtype = checkDType(options.dtype ?? defaultDType(flat));
  if (partsOf(dtype) === 2) {
    if (shape.length === 1 && shape[0] !== 2) shape[0] /= 2;
    else if (shape.at(-1) === 2) shape.pop();
  }
  return new Tensor(dtype, [...(options.shape ?? shape)], convert(flat, dtype));
}

function checkStrides(shape: readonly number[], strides: readonly number[]): void {
  const steps = shape.map((size, at) => ({ size, stride: strides[at] })).filter(({ size }) => size > 1);
  let expected = 1;
  const dense = steps
    .sort((a, b) => a.stride - b.stride)
    .every(({ size, stride }) => (expected *= size) === stride * size);
  if (strides.length !== shape.length || !(dense || shape.includes(0))) {
    malformed("a tensor's strides must leave no gap and no overlap");
  }
}

function inRowMajorOrder(data: TypedArray, shape: readonly number[], strides: readonly number[]): TypedArray {
  const ordered = data.slice();
  let to = 0;
  const copy = (depth: number, from: number): void => {
    if (depth === shape.length) ordered[to++] = data[from];
    else for (let index = 0; index < shape[depth]; index++) copy(depth + 1, from + index * strides[depth]);
  };
  if (data.length > 0) copy(0, 0);
  return ordered;
}

function readTensor(reader: Reader, trees: readonly Tree[]): Tensor {
  const { dtype, shape, data: bytes, strides, requiresGrad, grad, tags, description } = FIELDS.read(reader, trees);
  if (FOREIGN.test(dtype)) throw new SerializationError(`JavaScript cannot hold ${dtype}; convert it with to() first`);
  if (!isDType(dtype)) malformed("a tensor's dtype is not one of torch's");
  const [half, parts] = [HALVES[dtype], partsOf(dtype)];
  if (bytes.length !== elements(shape) * parts * (half ? 2 : ARRAYS[dtype].BYTES_PER_ELEMENT)) {
    malformed(`${bytes.length} bytes do not make a ${dtype} tensor of shape [${shape}]`);
  }
  if ((requiresGrad && !isInexact(dtype)) || !(grad === null || grad instanceof Tensor)) {
    malformed("a tensor's gradient fields do not fit it");
  }
  const buffer = bytes.buffer as ArrayBuffer;
  let data: TypedArray = half ? Float32Array.from(new Uint16Array(buffer), half.widen) : new ARRAYS[dtype](buffer);
  if (strides) {
    checkStrides(shape, strides);
    data = inRowMajorOrder(data, [...shape, parts], [...strides.map((stride) => stride * parts), 1]);
  }
  const extras = { requiresGrad, grad, tags: tags.length > 0 && tags, description };
  const given = Object.entries(extras).filter(([, extra]) => extra !== null && extra !== false);
  return Object.assign(new Tensor(dtype, shape, data), Object.fromEntries(given));
}

register(TENSOR, readTensor);
register(PARAMETER, (reader, trees) => Object.assign(readTensor(reader, trees), { parameter: true }));
