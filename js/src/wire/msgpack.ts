/**
 * The MessagePack codec. The library has no option to tell `1.0` from `1` or to refuse bad UTF-8, so a few of its
 * private methods are replaced, here and nowhere else. Its version is pinned and bundled, and the vectors test them.
 */

import { Decoder, Encoder } from "@msgpack/msgpack";

import { SyftError } from "../errors.ts";
import { TREE_DEPTH } from "./limits.ts";
import {
  type Codec,
  concatenate,
  Float,
  float,
  integer,
  isInteger,
  malformed,
  tooDeep,
  type Tree,
  utf8,
} from "./tree.ts";

const OpenEncoder = Encoder as unknown as new (options: object) => {
  encode(tree: Tree): Uint8Array;
  doEncode(tree: Tree, depth: number): void;
  encodeNumberAsFloat(value: number): void;
  encodeBigInt64(value: bigint): void;
};

const OpenDecoder = Decoder as unknown as new (options: object) => {
  stack: { length: number };
  decode(frame: Uint8Array): unknown;
  readHeadByte(): number;
  readF32(): unknown;
  readF64(): unknown;
  readU64AsBigInt(): unknown;
  readI64AsBigInt(): unknown;
  decodeBinary(size: number, headerSize: number): Uint8Array;
  decodeUtf8String(size: number, headerSize: number): string;
  decodeExtension(): never;
  pushArrayState(size: number): void;
};

class TreeEncoder extends OpenEncoder {
  override doEncode(tree: Tree, depth: number): void {
    if (typeof tree === "bigint") this.encodeBigInt64(tree);
    else if (tree instanceof Float || (typeof tree === "number" && !isInteger(tree))) this.encodeNumberAsFloat(+tree);
    else super.doEncode(tree, depth);
  }
}

class TreeDecoder extends OpenDecoder {
  /** Each item takes a byte at least, so a frame cannot claim more items, and the memory for them, than it has bytes. */
  #itemsLeft = 0;

  override decode(frame: Uint8Array): Tree {
    this.#itemsLeft = frame.length;
    return super.decode(frame) as Tree;
  }

  override readHeadByte(): number {
    const head = super.readHeadByte();
    return head >> 4 === 0x8 || head === 0xde || head === 0xdf ? malformed("a tree holds no maps") : head;
  }

  override readF32(): unknown {
    return float(super.readF32() as number);
  }

  override readF64(): unknown {
    return float(super.readF64() as number);
  }

  override readU64AsBigInt(): unknown {
    return integer(super.readU64AsBigInt() as bigint);
  }

  override readI64AsBigInt(): unknown {
    return integer(super.readI64AsBigInt() as bigint);
  }

  override decodeUtf8String(size: number, headerSize: number): string {
    return utf8(this.decodeBinary(size, headerSize));
  }

  override decodeExtension(): never {
    malformed("a tree holds no extension types");
  }

  override pushArrayState(size: number): void {
    if (this.stack.length >= TREE_DEPTH) tooDeep();
    if ((this.#itemsLeft -= size) < 0) malformed("an array claims more items than its frame has room for");
    super.pushArrayState(size);
  }
}

const encoder = new TreeEncoder({ maxDepth: TREE_DEPTH });

export const msgpack: Codec = {
  name: "msgpack",
  text: false,
  encode: (tree) => encoder.encode(tree),

  decode(frame) {
    if (typeof frame === "string") malformed("a MessagePack frame must be binary");
    try {
      return new TreeDecoder({ useBigInt64: true }).decode(frame);
    } catch (error) {
      if (error instanceof SyftError) throw error;
      return malformed("a frame must hold exactly one tree of MessagePack");
    }
  },

  join(code, items) {
    // Each nil is one byte, and they come last: what is left without them is the head.
    const head = encoder.encode([code, [items.map(() => null)]]);
    return concatenate([head.subarray(0, head.length - items.length), ...items]);
  },
};
