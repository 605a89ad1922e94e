/** Values to frames and back, in either codec. */

import "./messages.ts";
import "./tensors.ts";

import { VersionError } from "../errors.ts";
import { json } from "./json.ts";
import { msgpack } from "./msgpack.ts";
import type { Codec } from "./tree.ts";
import { Reader, Writer } from "./values.ts";

export type CodecName = "msgpack" | "json";

export function findCodec(name: CodecName = "msgpack"): Codec {
  const codec = [msgpack, json].find((each) => each.name === name);
  if (!codec) throw new VersionError(`there is no codec ${JSON.stringify(name)}; use "msgpack" or "json"`);
  return codec;
}

/** One frame, with all its data inline. */
export function serialize(value: unknown, codec?: CodecName): Uint8Array {
  return findCodec(codec).encode(new Writer(null, Infinity).value(value));
}

/** The exact value: a whole float is a `Float`, a dict a `Map`, and a tuple a frozen array. */
export function deserialize(frame: Uint8Array | string, codec?: CodecName): unknown {
  return new Reader().value(findCodec(codec).decode(frame));
}
