/** The ordinary names of operators, for pointers and for the values of a plan that is being built. */

import { PlacementError } from "./errors.ts";
import { DTypeName } from "./wire/python.ts";
import { checkDType, type DType, type Scalar, type Tensor } from "./wire/tensors.ts";
import type { Float } from "./wire/tree.ts";
import { isPlainObject } from "./wire/values.ts";

/** Where operators go: to a node, or into a plan. */
export interface Context<T> {
  /** `count` is the number of results. A plain object at the end of `args` holds keyword arguments. */
  ops(count: number, name: string, ...args: unknown[]): T[];
}

export type Operand<T> = T | Tensor | Scalar | Float;
export type Dimensions = number | readonly number[];
export interface Extremes<T> {
  values: T;
  indices: T;
}

/** Which of two overloads takes this operand. */
const overload = (other: unknown) => (isScalar(other) ? "Scalar" : "Tensor");
const isScalar = (other: unknown) => typeof other?.valueOf() !== "object";
const listed = (dims: Dimensions | undefined) => (typeof dims === "number" ? [dims] : dims);

/** A dtype as an operator's argument. */
export function dtype(name: DType): { name: string } {
  return DTypeName({ name: checkDType(name) });
}

/** Positional and keyword arguments, with `change` applied to each one and to each item of a list. */
export function parseArguments(given: unknown[], change: (argument: unknown) => unknown) {
  const convert = (argument: unknown) => (Array.isArray(argument) ? argument.map(change) : change(argument));
  const last = given.at(-1);
  const [args, keywords] = isPlainObject(last) ? [given.slice(0, -1), Object.entries(last)] : [given, []];
  return {
    args: args.map(convert),
    kwargs: keywords.filter(([, value]) => value !== undefined).map(([name, value]) => [name, convert(value)] as const),
  };
}

/** The kind of pointer, or of a plan's value, that is among these arguments. */
type Among<Args extends unknown[]> = Extract<FlatArray<Args, 1>, Operators>;

/** Any allowlisted operator with `count` results, run where its arguments are: `ops(2, "sort", x)`. */
export function ops<Args extends unknown[]>(count: number, name: string, ...args: Args): Among<Args>[] {
  let context: Context<unknown> | undefined;
  parseArguments(args, (argument) => (context ??= (argument as Operators | null)?.context));
  if (!context) throw new PlacementError(`no argument of ${name} says where it is to run; use node.op()`);
  return context.ops(count, name, ...args) as Among<Args>[];
}

/** Any allowlisted operator with one result: `op("cat", [x, y], 0)`. */
export function op<Args extends unknown[]>(name: string, ...args: Args): Among<Args> {
  return ops(1, name, ...args)[0];
}

/** Each has torch's meaning and defaults. */
export abstract class Operators {
  abstract readonly context: Context<unknown>;

  /** Any allowlisted operator, with this as its first argument: `x.op("add.Tensor", y, { alpha: 2 })`. */
  op(name: string, ...args: unknown[]): this {
    return this.ops(1, name, ...args)[0];
  }

  /** The same, for one with `count` results: `x.ops(3, "chunk", 3)`. */
  ops(count: number, name: string, ...args: unknown[]): this[] {
    return this.context.ops(count, name, this, ...args) as this[];
  }

  add(other: Operand<this>): this {
    return this.op("add.Tensor", other);
  }

  sub(other: Operand<this>): this {
    return this.op("sub.Tensor", other);
  }

  mul(other: Operand<this>): this {
    return this.op("mul.Tensor", other);
  }

  div(other: Operand<this>): this {
    return this.op("div.Tensor", other);
  }

  pow(exponent: Operand<this>): this {
    return this.op(`pow.Tensor_${overload(exponent)}`, exponent);
  }

  eq(other: Operand<this>): this {
    return this.op(`eq.${overload(other)}`, other);
  }

  ne(other: Operand<this>): this {
    return this.op(`ne.${overload(other)}`, other);
  }

  lt(other: Operand<this>): this {
    return this.op(`lt.${overload(other)}`, other);
  }

  le(other: Operand<this>): this {
    return this.op(`le.${overload(other)}`, other);
  }

  gt(other: Operand<this>): this {
    return this.op(`gt.${overload(other)}`, other);
  }

  ge(other: Operand<this>): this {
    return this.op(`ge.${overload(other)}`, other);
  }

  matmul(other: this | Tensor): this {
    return this.op("matmul", other);
  }

  maximum(other: this | Tensor): this {
    return this.op("maximum", other);
  }

  minimum(other: this | Tensor): this {
    return this.op("minimum", other);
  }

  linear(weight: this | Tensor, bias?: this | Tensor): this {
    return this.op("linear", weight, bias);
  }

  neg(): this {
    return this.op("neg");
  }

  abs(): this {
    return this.op("abs");
  }

  exp(): this {
    return this.op("exp");
  }

  log(): this {
    return this.op("log");
  }

  sqrt(): this {
    return this.op("sqrt");
  }

  round(): this {
    return this.op("round");
  }

  relu(): this {
    return this.op("relu");
  }

  gelu(): this {
    return this.op("gelu");
  }

  sigmoid(): this {
    return this.op("sigmoid");
  }

  tanh(): this {
    return this.op("tanh");
  }

  t(): this {
    return this.op("t");
  }

  clone(): this {
    return this.op("clone");
  }

  clamp(min: Scalar | Float | null, max?: Scalar | Float): this {
    return this.op("clamp", min, max);
  }

  softmax(dim: number): this {
    return this.op("softmax.int", dim);
  }

  logSoftmax(dim: number): this {
    return this.op("log_softmax.int", dim);
  }

  sum(dims?: Dimensions, keepdim = false): this {
    return this.op("sum.dim_IntList", listed(dims), keepdim);
  }

  mean(dims?: Dimensions, keepdim = false): this {
    return this.op("mean.dim", listed(dims), keepdim);
  }

  std(dims?: Dimensions, keepdim = false): this {
    return this.op("std.correction", listed(dims), { keepdim });
  }

  var(dims?: Dimensions, keepdim = false): this {
    return this.op("var.correction", listed(dims), { keepdim });
  }

  argmax(dim?: number, keepdim = false): this {
    return this.op("argmax", dim, keepdim);
  }

  argmin(dim?: number, keepdim = false): this {
    return this.op("argmin", dim, keepdim);
  }

  max(): this;
  max(dim: number, keepdim?: boolean): Extremes<this>;
  max(dim?: number, keepdim = false): this | Extremes<this> {
    return dim === undefined ? this.op("max") : extremes(this.ops(2, "max.dim", dim, keepdim));
  }

  min(): this;
  min(dim: number, keepdim?: boolean): Extremes<this>;
  min(dim?: number, keepdim = false): this | Extremes<this> {
    return dim === undefined ? this.op("min") : extremes(this.ops(2, "min.dim", dim, keepdim));
  }

  topk(k: number, dim = -1): Extremes<this> {
    return extremes(this.ops(2, "topk", k, dim));
  }

  sort(dim = -1, descending = false): Extremes<this> {
    return extremes(this.ops(2, "sort", dim, descending));
  }

  reshape(shape: readonly number[]): this {
    return this.op("reshape", shape);
  }

  flatten(start = 0, end = -1): this {
    return this.op("flatten.using_ints", start, end);
  }

  transpose(first: number, second: number): this {
    return this.op("transpose.int", first, second);
  }

  permute(dims: readonly number[]): this {
    return this.op("permute", dims);
  }

  squeeze(dim?: number): this {
    return dim === undefined ? this.op("squeeze") : this.op("squeeze.dim", dim);
  }

  unsqueeze(dim: number): this {
    return this.op("unsqueeze", dim);
  }

  select(dim: number, index: number): this {
    return this.op("select.int", dim, index);
  }

  slice(dim: number, start?: number, end?: number, step = 1): this {
    return this.op("slice.Tensor", dim, start, end, step);
  }

  to(name: DType): this {
    return this.op("to.dtype", dtype(name));
  }
}

function extremes<T>([values, indices]: T[]): Extremes<T> {
  return { values, indices };
}
