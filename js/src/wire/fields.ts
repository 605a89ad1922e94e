/** Fields whose type a layout fixes, and records made of them. They are checked as they are read. */

import { SerializationError } from "../errors.ts";
import { DIMENSIONS, ID_CHARACTERS } from "./limits.ts";
import { array, Float, float, isInteger, malformed, type Tree, trimmed } from "./tree.ts";
import { exactly, type Reader, register, SIMPLIFY, type Simplifiable, type Writer } from "./values.ts";

export interface Field<T> {
  write(writer: Writer, value: T): Tree;
  read(reader: Reader, tree: Tree): T;
}

export type Id = number | bigint | string;

function bare<T extends Tree>(kind: string, test: (tree: Tree) => boolean): Field<T> {
  const check = (tree: Tree) => (test(tree) ? (tree as T) : malformed(`expected ${kind} in this field`));
  return { write: (_, value) => check(value), read: (_, tree) => check(tree) };
}

const isCount = (tree: Tree) => isInteger(tree) && tree >= 0;
const isText = (tree: Tree) => typeof tree === "string";

export const TREE = bare<Tree>("a tree", () => true);
export const BOOLEAN = bare<boolean>("a boolean", (tree) => typeof tree === "boolean");
export const INTEGER = bare<number>("an integer", isInteger);
export const COUNT = bare<number>("a count", isCount);
export const BYTES = bare<Uint8Array>("bytes", (tree) => tree instanceof Uint8Array);
export const TEXT: Field<string> = { ...bare<string>("text", isText), write: (writer, text) => writer.text(text) };
export const ID = bare<Id>(
  `an id, which is an integer or text of at most ${ID_CHARACTERS} characters,`,
  (tree) => isInteger(tree) || typeof tree === "bigint" || (isText(tree) && [...tree].length <= ID_CHARACTERS),
);
export const SHAPE = bare<number[]>(
  `a shape of at most ${DIMENSIONS} counts`,
  (tree) => Array.isArray(tree) && tree.length <= DIMENSIONS && tree.every(isCount),
);
export const FLOAT: Field<number> = {
  write: (_, value) => float(value),
  read: (_, tree) =>
    tree instanceof Float || (typeof tree === "number" && !isInteger(tree)) ? +tree : malformed("expected a float"),
};
export const DATA: Field<Uint8Array> = {
  write: (writer, bytes) => writer.data(bytes),
  read: (reader, tree) => reader.data(tree),
};
export const VALUE: Field<unknown> = {
  write: (writer, value) => writer.value(value),
  read: (reader, tree) => reader.value(tree),
};

export function optional<T>(item: Field<T>): Field<T | null> {
  return {
    write: (writer, value) => (value === null || value === undefined ? null : item.write(writer, value)),
    read: (reader, tree) => (tree === null ? null : item.read(reader, tree)),
  };
}

/** An array. An empty one is written as nil, unless `empty` says otherwise. */
export function many<T>(item: Field<T>, empty: Tree = null): Field<readonly T[]> {
  return {
    write: (writer, values) => (values?.length ? values.map((value) => item.write(writer, value)) : empty),
    read: (reader, tree) => array(tree ?? []).map((each) => item.read(reader, each)),
  };
}

export function pair<A, B>(first: Field<A>, second: Field<B>): Field<readonly [A, B]> {
  return {
    write: (writer, [left, right]) => [first.write(writer, left), second.write(writer, right)],
    read(reader, tree) {
      const [left, right] = exactly(2, array(tree));
      return [first.read(reader, left), second.read(reader, right)];
    },
  };
}

type Fields<T> = { [Name in keyof T]: Field<T[Name]> };

/** A bare array of fields, read as an object. Nil fields at its end may be left off. */
export function row<T extends object>(fields: Fields<T>): Field<T> {
  const table = Object.entries(fields) as [keyof T, Field<unknown>][];
  return {
    write: (writer, values) => trimmed(table.map(([name, field]) => field.write(writer, values[name] ?? null))),
    read(reader, tree) {
      const trees = array(tree);
      if (trees.length > table.length) exactly(table.length, trees);
      return Object.fromEntries(table.map(([name, field], at) => [name, field.read(reader, trees[at] ?? null)])) as T;
    },
  };
}

export interface RecordType<T> {
  /** A record with these fields. Those that are left out are nil. */
  (fields?: Partial<T>): T & Simplifiable;
  readonly code: number;
  is(value: unknown): value is T & Simplifiable;
  /** The value, which must be such a record. */
  expect(value: unknown): T & Simplifiable;
}

/** Define a record or a message: its code, and its fields in order. From then on it can be read and written. */
export function record<T extends object>(code: number, fields: Fields<T>): RecordType<T> {
  const layout = row(fields);
  class Record {
    [SIMPLIFY](writer: Writer): Tree {
      return [code, layout.write(writer, this as unknown as T)];
    }
  }
  const make = (values?: Partial<T>) => Object.assign(new Record(), values) as T & Simplifiable;
  const is = (value: unknown): value is T & Simplifiable => value instanceof Record;
  const expect = (value: unknown) => (is(value) ? value : malformed(`expected a value of type code ${code}`));
  register(code, (reader, trees) => make(layout.read(reader, trees)));
  return Object.assign(make, { code, is, expect });
}

/** A message of any code, with its fields given as trees. */
export function raw(code: number, ...fields: Tree[]): Simplifiable {
  if (!isCount(code)) throw new SerializationError("a type code is a whole number");
  return { [SIMPLIFY]: () => [code, fields] };
}
