/** The JSON codec. `JSON.parse` reads `1.0` as `1` and rounds large integers, so it is used for strings alone. */

import { TREE_DEPTH } from "./limits.ts";
import {
  type Codec,
  fits64Bits,
  Float,
  float,
  integer,
  isInteger,
  malformed,
  tooDeep,
  type Tree,
  utf8,
} from "./tree.ts";

const SPACE = /[ \t\n\r]*/y;
const WORD = /null|true|false|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?/y;
const INTEGER = /^-?\d+$/;
const FLOAT = /^(NaN|-?(Infinity|\d+(\.\d+)?([eE][-+]?\d+)?))$/;
const BASE64 = /^[A-Za-z0-9+/]*={0,2}$/;
const WORDS = new Map([
  ["null", null],
  ["true", true],
  ["false", false],
]);
const CALL_ARGUMENTS = 8192;

function toBase64(bytes: Uint8Array): string {
  let binary = "";
  for (let start = 0; start < bytes.length; start += CALL_ARGUMENTS) {
    binary += Reflect.apply(String.fromCharCode, null, bytes.subarray(start, start + CALL_ARGUMENTS));
  }
  return btoa(binary);
}

function fromBase64(text: string): Uint8Array {
  if (text.length % 4 !== 0 || !BASE64.test(text)) malformed("bytes must be standard base64 with padding");
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}

function readInteger(text: string): number | bigint {
  const value = text.length <= 21 ? BigInt(text) : null;
  return value !== null && fits64Bits(value) ? integer(value) : malformed("an integer must fit 64 bits");
}

function write(tree: Tree): string {
  if (Array.isArray(tree)) return `[${tree.map(write).join(",")}]`;
  if (tree instanceof Uint8Array) return `{"b":"${toBase64(tree)}"}`;
  if (typeof tree === "bigint") return `{"i":"${tree}"}`;
  if (Object.is(tree, -0)) return '{"f":"-0.0"}';
  const looksWhole = typeof tree === "number" && !isInteger(tree) && (Number.isInteger(tree) || !Number.isFinite(tree));
  return looksWhole || tree instanceof Float ? `{"f":"${tree}"}` : JSON.stringify(tree);
}

class Parser {
  #at = 0;

  constructor(readonly text: string) {}

  whole(): Tree {
    const tree = this.#tree(0);
    return this.#next() === "" ? tree : this.#refuse();
  }

  #tree(depth: number): Tree {
    if (this.#next() === '"') return this.#string();
    if (this.#take("[")) return this.#array(depth + 1);
    if (this.#take("{")) return this.#escape();
    WORD.lastIndex = this.#at;
    const [word] = WORD.exec(this.text) ?? this.#refuse();
    this.#at += word.length;
    const constant = WORDS.get(word);
    if (constant !== undefined) return constant;
    return INTEGER.test(word) ? readInteger(word) : float(Number(word));
  }

  #array(depth: number): Tree[] {
    if (depth > TREE_DEPTH) tooDeep();
    const items: Tree[] = [];
    if (this.#take("]")) return items;
    do items.push(this.#tree(depth));
    while (this.#take(","));
    return this.#take("]") ? items : this.#refuse();
  }

  #escape(): Tree {
    const kind = this.#string();
    const text = this.#take(":") ? this.#string() : this.#refuse();
    if (!this.#take("}")) this.#refuse();
    if (kind === "b") return fromBase64(text);
    if (kind === "f" && FLOAT.test(text)) return float(Number(text));
    return kind === "i" && INTEGER.test(text) ? readInteger(text) : this.#refuse();
  }

  #string(): string {
    if (this.#next() !== '"') this.#refuse();
    const start = this.#at++;
    while (this.#at < this.text.length && this.text[this.#at] !== '"') this.#at += this.text[this.#at] === "\\" ? 2 : 1;
    let text: string;
    try {
      text = JSON.parse(this.text.slice(start, ++this.#at));
    } catch {
      this.#refuse();
    }
    return text.isWellFormed() ? text : malformed("half of a surrogate pair is not text");
  }

  #next(): string {
    SPACE.lastIndex = this.#at;
    SPACE.test(this.text);
    this.#at = SPACE.lastIndex;
    return this.text.charAt(this.#at);
  }

  #take(mark: string): boolean {
    const found = this.#next() === mark;
    if (found) this.#at++;
    return found;
  }

  #refuse(): never {
    malformed("a frame must hold exactly one tree of JSON");
  }
}

const encoder = new TextEncoder();

export const json: Codec = {
  name: "json",
  text: true,
  encode: (tree) => encoder.encode(write(tree)),
  decode: (frame) => new Parser(typeof frame === "string" ? frame : utf8(frame)).whole(),
  join: (code, items) => encoder.encode(`[${code},[[${items.map(utf8).join(",")}]]]`),
};
