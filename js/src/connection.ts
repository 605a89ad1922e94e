/** One connection to a node: the handshake, calls and their answers, and the detection of its end. */

import { dial, parseLink, printable, type Socket } from "./dial.ts";
import { AuthenticationError, errorFor, LimitError, NodeConnectionError, ProtocolError, SyftError } from "./errors.ts";
import { Outbox } from "./outbox.ts";
import { Assembler } from "./wire/chunks.ts";
import { ID, type Id } from "./wire/fields.ts";
import { type CodecName, findCodec } from "./wire/index.ts";
import { JOB_CALLS_VERSION, VERSION } from "./wire/limits.ts";
import { Call, Cancel, Chunk, Credit, Failure, Hello, Ping, Reply, Reset, Welcome } from "./wire/messages.ts";
import { type Codec, concatenate, malformed, split, type Tree, utf8 } from "./wire/tree.ts";
import { Reader, type Simplifiable, Writer } from "./wire/values.ts";

export interface ConnectionOptions {
  /** "msgpack", the default, or "json". */
  codec?: CodecName;
  /** After this many seconds without an answer to a ping, the connection ends. 30 by default. */
  timeout?: number;
  /** Called with each failure that no call waits for. By default it goes to `console.error`. */
  onError?: (error: SyftError) => void;
  /** In place of the link's own path. */
  path?: string;
  /** Whether several messages may share a frame, as they do by default. */
  batches?: boolean;
  /** Called with each message that the node pushes. `reader.value(message)` decodes it. */
  onPush?: (message: Tree, reader: Reader) => void;
}

interface Waiter {
  answer(reader: Reader, tree: Tree): void;
  fail(error: unknown): void;
}

const CLOSE_CODES = { 1008: AuthenticationError, 1009: LimitError, 1013: LimitError };
/** The timeout is counted in timer ticks, so that the time for which a page slept does not count. */
const STEPS = 6;
const STEPS_BEFORE_PING = 2;
/** How the head of a job call, or of its answer, begins. */
const JOB_HEAD = Uint8Array.of(0xc1, 0x6a, 0x6f, 0x62, 0x68);

export class Connection {
  /** The node's name, the user's, and the node's lasting identity. */
  welcome = Welcome();
  /** Counts the workers that were lost. An id is good only in the epoch that it was made in. */
  epoch = 0;
  /** Settles, and never rejects, once the connection is over: with the reason, or with null after `close()`. */
  readonly closed: Promise<SyftError | null>;

  readonly #codec: Codec;
  readonly #outbox: Outbox;
  readonly #chunks = new Assembler();
  readonly #waiters = new Map<Id, Waiter>();
  readonly #watchdog: ReturnType<typeof setInterval>;
  #socket?: Socket;
  #handshake: Waiter | null = null;
  #onClosed: (reason: SyftError | null) => void = () => {};
  #ended: SyftError | null = null;
  #requests = 0;
  #silentSteps = 0;
  #unsent = 0;
  /** Failures that nobody waited for, and that the next answer may yet deliver. */
  #unclaimed: SyftError[] = [];
  /** The first since the last `sync()` that no call delivered. */
  #missed: SyftError | null = null;

  private constructor(
    /** The part of the link that is safe to show. */
    readonly address: string,
    private readonly options: ConnectionOptions,
  ) {
    const timeout = options.timeout ?? 30;
    if (!(timeout > 0 && timeout <= 86400)) throw new SyftError("a timeout is from 0 to 86400 seconds");
    this.#codec = findCodec(options.codec);
    this.#outbox = new Outbox(this.#codec, (frame) => this.#transmit(frame), options.batches ?? true);
    this.closed = new Promise((resolve) => (this.#onClosed = resolve));
    this.#watchdog = setInterval(() => this.#watch(timeout), (1000 * timeout) / STEPS);
  }

  static open(link: string, options: ConnectionOptions = {}): Promise<Connection> {
    return new Promise((resolve, reject) => {
      const url = parseLink(link, options.path);
      const connection = new Connection(url.host, options);
      connection.#handshake = { answer: () => resolve(connection), fail: reject };
      connection.#dial(url).catch((error) => connection.#end(error));
    });
  }

  get isOpen(): boolean {
    return this.#ended === null;
  }

  /** Queue a command. Throws if the connection is over, or the message cannot be serialized. */
  send(message: Simplifiable): void {
    if (this.#ended) throw this.#ended;
    const writer = new Writer(this);
    this.#outbox.add(writer.value(message), writer.blobs);
  }

  /** The answer to a message: its exact value, or whatever `read` makes of its tree. */
  call<T = unknown>(message: Simplifiable | null, read?: (reader: Reader, tree: Tree) => T): Promise<T> {
    return new Promise((resolve, fail) => {
      const request = ++this.#requests;
      this.send(Call({ request, message }));
      const answer = (reader: Reader, tree: Tree) => resolve(read ? read(reader, tree) : (reader.value(tree) as T));
      this.#waiters.set(request, { answer, fail });
    });
  }

  /** Resolves as soon as the request's status is another than this one, or else after so many seconds. */
  awaitChange(job: string, status: string, seconds: number): Promise<unknown> {
    return new Promise((answer, fail) => {
      if (this.#ended) throw this.#ended;
      if (this.welcome.version < JOB_CALLS_VERSION) return void setTimeout(answer, 250 * seconds);
      const request = ++this.#requests;
      this.#waiters.set(request, { answer, fail });
      this.#socket?.send(concatenate([JOB_HEAD, findCodec().encode([request, ["await", job, status, seconds]])]));
    });
  }

  /** Wait for all that was queued. Rejects with the first failure since the last `sync()` that no call delivered. */
  async sync(): Promise<void> {
    await this.call(null);
    const missed = this.#missed;
    this.#missed = null;
    if (missed) throw missed;
  }

  /** Have the node skip the work that it has been sent, and wait until it has. */
  async cancel(): Promise<void> {
    this.#outbox.flush();
    if (this.isOpen) this.#outbox.sendNow(this.#encode(Cancel()));
    await this.call(null);
  }

  /** The node drops this connection's objects, and open calls reject. */
  close(): void {
    this.#outbox.flush();
    this.#end(new NodeConnectionError(`the connection to ${this.address} was closed; connect again`), true);
  }

  async #dial(url: URL): Promise<void> {
    const socket = await dial(url, `syftnode.v${VERSION}.${this.#codec.name}`, (error) => {
      if (this.#handshake) this.#end(error as SyftError);
    });
    this.#socket = socket;
    socket.binaryType = "arraybuffer";
    socket.onopen = () => this.#sayHello();
    socket.onclose = ({ code, reason }) => {
      const kind = CLOSE_CODES[code as keyof typeof CLOSE_CODES] ?? NodeConnectionError;
      this.#end(new kind(`the connection to ${this.address} ended (${printable(reason) || code}); connect again`));
    };
    socket.onmessage = ({ data }) => {
      this.#silentSteps = 0;
      try {
        if (this.isOpen) this.#receiveFrame(typeof data === "string" ? data : new Uint8Array(data));
      } catch (error) {
        if (!(error instanceof SyftError)) throw error;
        this.#end(error); // The frame may have been an answer, for which a call would wait for ever.
      }
    };
  }

  #encode(message: Simplifiable): Uint8Array {
    return this.#codec.encode(new Writer().value(message));
  }

  #transmit(frame: Uint8Array): void {
    this.#socket?.send(this.#codec.text ? utf8(frame) : frame);
  }

  #sayHello(): void {
    this.#transmit(this.#encode(Hello({ versions: [VERSION, JOB_CALLS_VERSION] })));
  }

  #receiveFrame(frame: string | Uint8Array): void {
    if (JOB_HEAD.some((byte, at) => frame[at] !== byte)) return this.#receive(this.#codec.decode(frame));
    const [request, error] = findCodec().decode(frame.slice(JOB_HEAD.length)) as [number, [string, string] | null];
    const waiter = this.#takeWaiter(request);
    if (error) waiter.fail(errorFor(error[0], printable(error[1])));
    else waiter.answer(new Reader(), null);
  }

  #receive(tree: Tree): void {
    const [code, fields] = split(tree);
    if (code === Chunk.code) return this.#chunks.add(Chunk.expect(new Reader().value(tree)));
    if (code === Ping.code) return;
    if (code === Credit.code) return this.#outbox.credit(Credit.expect(new Reader().value(tree)).processed);
    const blobs = this.#chunks.take();
    const reader = new Reader(Array.isArray(blobs) ? blobs : []);
    if (code === Reply.code) {
      this.#reportUnclaimed(null);
      const waiter = this.#takeWaiter(ID.read(reader, fields[0] ?? null));
      try {
        if (!Array.isArray(blobs)) throw blobs;
        waiter.answer(reader, fields[1] ?? null);
      } catch (error) {
        waiter.fail(error);
      }
    } else if (code === Failure.code) {
      this.#failed(Failure.expect(reader.value(tree)));
    } else if (code === Welcome.code) {
      this.welcome = Welcome.expect(reader.value([code, fields.slice(0, 5)]));
      this.#outbox.open(this.welcome.window);
      this.#handshake?.answer(reader, null);
      this.#handshake = null;
    } else if (code === Reset.code) {
      const reset = Reset.expect(reader.value(tree));
      this.#reset(errorFor(reset.code, printable(reset.text)));
    } else {
      this.options.onPush?.(tree, reader);
    }
  }

  #takeWaiter(request: Id): Waiter {
    const waiter = this.#waiters.get(request) ?? malformed("the node answered a call that is not open");
    this.#waiters.delete(request);
    return waiter;
  }

  #failed({ request, code, text }: ReturnType<typeof Failure>): void {
    const error = errorFor(code, printable(text));
    if (this.#handshake) return this.#end(error);
    if (request !== null) {
      this.#reportUnclaimed(error);
      return this.#takeWaiter(request).fail(error);
    }
    this.#unclaimed.push(error);
    if (this.#waiters.size === 0) return this.#reportUnclaimed(null);
    if ([ProtocolError.code, LimitError.code].includes(error.code)) this.#failLostCalls(error);
  }

  /** A frame that the node could not read may have held calls. Those still open after a later answer were in it. */
  #failLostCalls(error: SyftError): void {
    const earlier = [...this.#waiters.keys()];
    const failThem = () =>
      earlier.forEach((request) => this.#waiters.has(request) && this.#takeWaiter(request).fail(error));
    this.call(null).then(failThem, () => {});
  }

  #reportUnclaimed(delivered: SyftError | null): void {
    if (this.#missed?.message === delivered?.message) this.#missed = null;
    for (const error of this.#unclaimed.splice(0)) {
      if (error.message === delivered?.message) continue;
      this.#missed ??= error;
      queueMicrotask(() => (this.options.onError ?? console.error)(error));
    }
  }

  #reset(error: SyftError): void {
    this.epoch++;
    if (this.#waiters.size === 0) this.#unclaimed.push(error);
    this.#abandon(error);
    this.#sayHello();
  }

  #abandon(error: SyftError): void {
    this.#outbox.clear();
    this.#reportUnclaimed(null);
    for (const waiter of this.#waiters.values()) waiter.fail(error);
    this.#waiters.clear();
  }

  #watch(timeout: number): void {
    // On a slow link a ping waits behind an upload. While that drains, the node is still reading.
    const unsent = this.#socket?.bufferedAmount ?? 0;
    this.#silentSteps = unsent < this.#unsent ? 0 : this.#silentSteps + 1;
    this.#unsent = unsent;
    if (this.#silentSteps > STEPS) {
      this.#end(
        new NodeConnectionError(`the node at ${this.address} has not answered for ${timeout} s; connect again`),
      );
    } else if (this.#silentSteps === STEPS_BEFORE_PING && !this.#handshake) {
      this.#transmit(this.#encode(Ping()));
    }
  }

  #end(error: SyftError, asked = false): void {
    if (this.#ended) return;
    this.#ended = error;
    clearInterval(this.#watchdog);
    this.#abandon(error);
    this.#handshake?.fail(error);
    if (!asked && this.#socket?.terminate) this.#socket.terminate();
    else this.#socket?.close(1000);
    this.#onClosed(asked ? null : error);
  }
}
