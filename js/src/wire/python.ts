/** The small types of Python, numpy and torch that JavaScript lacks. Each can be read, looked at and sent back. */

import { COUNT, FLOAT, ID, INTEGER, many, optional, record, row, SHAPE, TEXT, VALUE } from "./fields.ts";
import { malformed, type Tree } from "./tree.ts";
import { exactly, type Reader, register, SIMPLIFY, type Writer } from "./values.ts";

const [RANGE, SLICE, NUMPY_ARRAY, NUMPY_SCALAR, SIZE, MULTI_POINTER, RETURN_TYPE] = [2, 4, 8, 9, 11, 19, 77];

export const LAYOUT = row({ dtype: TEXT, shape: SHAPE, strides: SHAPE, offset: COUNT, flags: COUNT });
export const TAGS = many(TEXT);

export const Complex = record(72, { real: FLOAT, imaginary: FLOAT });
export const Ellipsis = record(7, {});
export const DTypeName = record(52, { name: TEXT });
export const TorchLayout = record(76, { name: TEXT });
export const MemoryFormat = record(49, { name: TEXT });
export const Device = record(10, { name: TEXT });
export const Ref = record(56, { id: ID });
/** A Python client's pointer, stored on a node. It is only an address. */
export const Address = record(25, { node: TEXT, session: TEXT, id: ID, layout: optional(LAYOUT), inner: VALUE });
export const Wrapper = record(28, { value: VALUE, tags: TAGS, description: optional(TEXT) });

/** A value whose fields are all values. */
abstract class Items<Item = unknown> {
  constructor(readonly items: readonly Item[]) {}

  protected abstract get code(): number;

  [SIMPLIFY](writer: Writer): Tree {
    return [this.code, writer.values(this.items)];
  }
}

/** `items` are the start, the stop and the step. */
export class Slice extends Items {
  protected get code(): number {
    return SLICE;
  }
}

/** `items` are the start, the stop and the step. */
export class Range extends Items {
  protected get code(): number {
    return RANGE;
  }
}

export class Size extends Items<number> {
  protected get code(): number {
    return SIZE;
  }
}

export class MultiAddress extends Items {
  protected get code(): number {
    return MULTI_POINTER;
  }
}

/** One of `torch.return_types`, such as that of `max`. */
export class NamedResult {
  constructor(
    readonly name: string,
    readonly items: readonly unknown[],
  ) {}

  [SIMPLIFY](writer: Writer): Tree {
    return [RETURN_TYPE, [this.name, ...writer.values(this.items)]];
  }
}

/** numpy's type string, such as `<f4`, with the bytes as they came. A scalar has no shape. */
export class NumpyValue {
  constructor(
    readonly type: string,
    readonly shape: readonly number[] | null,
    readonly bytes: Uint8Array,
  ) {}

  [SIMPLIFY](writer: Writer): Tree {
    const data = writer.data(this.bytes);
    return this.shape ? [NUMPY_ARRAY, [this.type, this.shape, data]] : [NUMPY_SCALAR, [this.type, data]];
  }
}

const NUMPY_TYPE = /^[<>|](b1|[iu][1248]|f[248]|c8|c16|[SU][1-9]\d{0,8}|[mM]8(\[([1-9]\d{0,8})?[a-zA-Z]{1,2}\])?)$/;
const LAST_CHARACTER = 0x10ffff;

export function elements(shape: readonly number[]): number {
  return shape.includes(0) ? 0 : shape.reduce((count, size) => count * size, 1);
}

function readNumpy(reader: Reader, name: Tree, shape: number[] | null, data: Tree): NumpyValue {
  const type = TEXT.read(reader, name);
  if (!NUMPY_TYPE.test(type)) malformed("this numpy type is not supported");
  const bytes = reader.data(data);
  const isText = type[1] === "U";
  if (bytes.length !== elements(shape ?? []) * parseInt(type.slice(2)) * (isText ? 4 : 1)) {
    malformed("a numpy array's data does not fit its shape");
  }
  const view = new DataView(bytes.buffer);
  for (let at = 0; isText && at < bytes.length; at += 4) {
    if (view.getUint32(at, type[0] !== ">") > LAST_CHARACTER) malformed("numpy text must be Unicode");
  }
  return new NumpyValue(type, shape, bytes);
}

register(SLICE, (reader, fields) => new Slice(reader.values(exactly(3, fields))));
register(RANGE, (reader, fields) => new Range(reader.values(exactly(3, fields))));
register(SIZE, (reader, fields) => new Size(many(INTEGER).read(reader, fields)));
register(MULTI_POINTER, (reader, fields) => new MultiAddress(reader.values(fields)));
register(RETURN_TYPE, (reader, [name, ...items]) => new NamedResult(TEXT.read(reader, name), reader.values(items)));
register(NUMPY_ARRAY, (reader, fields) => {
  const [type, shape, data] = exactly(3, fields);
  return readNumpy(reader, type, SHAPE.read(reader, shape), data);
});
register(NUMPY_SCALAR, (reader, fields) => readNumpy(reader, exactly(2, fields)[0], null, fields[1]));
