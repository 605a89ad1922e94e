/** Objects that stay on a node. Each is dropped there by `dispose()`, or some time after its pointer is garbage. */

/// <reference lib="esnext.disposable" preserve="true" />

import type { Connection } from "./connection.ts";
import { ObjectNotFoundError, PlacementError, WorkerLostError } from "./errors.ts";
import type { RemoteWorker } from "./node.ts";
import { Operators } from "./operators.ts";
import type { Request } from "./requests.ts";
import type { Id } from "./wire/fields.ts";
import { ForceDelete, Held, Label, ObjectRequest, Publish } from "./wire/messages.ts";
import { Ref } from "./wire/python.ts";
import type { Scalar, Tensor } from "./wire/tensors.ts";
import { malformed, type Tree } from "./wire/tree.ts";
import { plain, SIMPLIFY, type Writer } from "./wire/values.ts";

export type HeldRecord = ReturnType<typeof Held>;

export interface TensorFacts {
  dtype: string;
  shape: readonly number[];
  /** It shares memory with a hosted dataset. */
  readOnly: boolean;
  /** Its values leave only through an approved request. */
  private: boolean;
}

interface Lease {
  connection: Connection;
  id: Id;
  epoch: number;
}

const [READ_ONLY, PRIVATE] = [4, 8];
const DISPOSE: typeof Symbol.dispose = Symbol.dispose ?? Symbol.for("Symbol.dispose");

function release({ connection, id, epoch }: Lease): void {
  if (connection.isOpen && connection.epoch === epoch) connection.send(ForceDelete({ ids: [id] }));
}

const finalizers = new FinalizationRegistry(release);

export function factsOf({ layout }: HeldRecord): TensorFacts {
  const { dtype, shape, flags } = layout ?? malformed("expected a tensor");
  return { dtype, shape, readOnly: (flags & READ_ONLY) > 0, private: (flags & PRIVATE) > 0 };
}

/** A pointer to any object. */
export class ObjectPointer<T = unknown> {
  tags: readonly string[];
  description: string | null;
  /** The user who published it, if a search found it so. */
  readonly publisher: string | null;
  readonly #node: RemoteWorker;
  readonly #lease: Lease;
  #disposed = false;

  constructor(node: RemoteWorker, { id, tags, description, publisher }: Pick<HeldRecord, "id"> & Partial<HeldRecord>) {
    this.tags = tags ?? [];
    this.description = description ?? null;
    this.publisher = publisher ?? null;
    this.#node = node;
    this.#lease = { connection: node.connection, id, epoch: node.connection.epoch };
    finalizers.register(this, this.#lease, this.#lease);
    node.track(this);
  }

  get location(): RemoteWorker {
    return this.#node;
  }

  /** Its id, for a message to that connection. Throws if it has none there. */
  idOn(connection: unknown): Id {
    const lease = this.#lease;
    if (this.#disposed) throw new ObjectNotFoundError("this pointer was disposed of, and its object is gone");
    if (connection !== lease.connection) {
      throw new PlacementError(`this pointer belongs to a connection to ${this.#node.id}; get() it, and send that`);
    }
    if (lease.epoch !== lease.connection.epoch) {
      throw new WorkerLostError(`this object was lost when your worker on ${this.#node.id} ended; send it again`);
    }
    return lease.id;
  }

  get id(): Id {
    return this.idOn(this.#lease.connection);
  }

  /** A copy. The object stays on the node. */
  async get(): Promise<T> {
    return plain(await this.#lease.connection.call(ObjectRequest({ id: this.id }))) as T;
  }

  tag(...tags: string[]): this {
    this.#lease.connection.send(Label({ id: this.id, tags }));
    this.tags = [...new Set([...this.tags, ...tags])];
    return this;
  }

  describe(description: string): this {
    this.#lease.connection.send(Label({ id: this.id, description }));
    this.description = description;
    return this;
  }

  /** Let every user's search find a copy, under its tags. */
  async publish(): Promise<void> {
    await this.#lease.connection.call(Publish({ id: this.id }));
  }

  /** Work that is already queued still has the object. */
  dispose(): void {
    if (this.#disposed) return;
    this.#disposed = true;
    finalizers.unregister(this.#lease);
    release(this.#lease);
  }

  [DISPOSE](): void {
    this.dispose();
  }

  [SIMPLIFY](writer: Writer): Tree {
    return [Ref.code, [this.idOn(writer.destination)]];
  }
}

// A class has one base, so a Pointer is given the methods of its second below.
/* eslint-disable @typescript-eslint/no-unsafe-declaration-merging, @typescript-eslint/no-empty-object-type */
export interface Pointer extends Operators {}

/** A pointer to a tensor. Its operators are queued, and give pointers at once. */
export class Pointer extends ObjectPointer<Tensor> {
  get context(): RemoteWorker {
    return this.location;
  }

  async item(): Promise<Scalar> {
    return (await this.get()).item();
  }

  /** What the node says of it, with none of its values. */
  async inspect(): Promise<TensorFacts> {
    const [alias] = await this.location.outcome("detach", [this]);
    const held = Held.expect(alias);
    new ObjectPointer(this.location, held).dispose();
    return factsOf(held);
  }

  /** Ask the owner for its values. */
  request(reason: string): Promise<Request<Tensor>> {
    return this.location.request(this, reason);
  }
}

for (const [name, method] of Object.entries(Object.getOwnPropertyDescriptors(Operators.prototype))) {
  if (name !== "constructor") Object.defineProperty(Pointer.prototype, name, method);
}
