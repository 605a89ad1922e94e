/** Trees: what a frame holds, whatever its codec. */

import { LimitError, ProtocolError } from "../errors.ts";
import { NESTING } from "./limits.ts";

/** A float that JavaScript would take for an integer, such as `2.0`. Make one with `float()`. */
export class Float {
  constructor(readonly value: number) {}

  valueOf(): number {
    return this.value;
  }

  toString(): string {
    return `${this.value}.0`;
  }
}

/** An integer is a `number` up to 2^53 - 1 and a `bigint` beyond. Any other `number`, `-0` included, is a float. */
export type Tree = null | boolean | number | bigint | Float | string | Uint8Array | readonly Tree[];

export interface Codec {
  readonly name: string;
  /** Whether its frames are UTF-8. */
  readonly text: boolean;
  encode(tree: Tree): Uint8Array;
  decode(frame: Uint8Array | string): Tree;
  /** The frame of `[code, [items]]`, from items that are already encoded. */
  join(code: number, items: readonly Uint8Array[]): Uint8Array;
}

export function isInteger(tree: unknown): tree is number {
  return Number.isSafeInteger(tree) && !Object.is(tree, -0);
}

/** The number as a float, even if it is whole: `x.mul(float(2))` turns integers into floats, as `x * 2.0` does. */
export function float(value: number): number | Float {
  return isInteger(value) ? new Float(value) : value;
}

export function integer(value: bigint): number | bigint {
  return Number.isSafeInteger(Number(value)) ? Number(value) : value;
}

export function fits64Bits(value: bigint): boolean {
  return value >= -(2n ** 63n) && value < 2n ** 64n;
}

export function malformed(what: string): never {
  throw new ProtocolError(`${what}; see docs/protocol.md`);
}

export function tooDeep(): never {
  throw new LimitError(`values may be nested at most ${NESTING} deep; flatten this one`);
}

export function array(tree: Tree): readonly Tree[] {
  return Array.isArray(tree) ? tree : malformed("expected an array");
}

/** The code and the fields of a tree that is not a primitive. */
export function split(tree: Tree): [code: number, fields: readonly Tree[]] {
  const [code, fields, ...more] = array(tree);
  if (!isInteger(code) || more.length > 0) malformed("a value is a primitive, or a code and its fields");
  return [code, array(fields)];
}

/** Without the nil fields at the end, which a reader assumes. */
export function trimmed(fields: readonly Tree[]): readonly Tree[] {
  return fields.slice(0, fields.findLastIndex((field) => field !== null) + 1);
}

const STRICT_UTF8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

export function utf8(bytes: Uint8Array): string {
  try {
    return STRICT_UTF8.decode(bytes);
  } catch {
    return malformed("text must be UTF-8");
  }
}

export function concatenate(parts: readonly Uint8Array[]): Uint8Array<ArrayBuffer> {
  const whole = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    whole.set(part, offset);
    offset += part.length;
  }
  return whole;
}
