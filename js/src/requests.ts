/** Requests for private values. They stay on the node, where a later connection finds them again. */

import type { Connection } from "./connection.ts";
import { RequestTimeoutError } from "./errors.ts";
import { GetResult, ListRequests, RequestState, Withdraw } from "./wire/messages.ts";
import { plain } from "./wire/values.ts";

export type Status =
  "pending" | "approved" | "running" | "active" | "done" | "denied" | "withdrawn" | "failed" | "stale" | "abandoned";

export interface WaitOptions {
  /** In seconds. By default there is none. */
  timeout?: number;
  /** Ends the wait, and leaves the request as it is. */
  signal?: AbortSignal;
  /** Is told of each new status. */
  onStatus?: (status: Status) => void;
}

const WAITING = ["pending", "approved", "running"];
/** The node ends a wait as soon as the status changes. This only says how soon an abort is noticed. */
const WAIT_SECONDS = 0.5;

/** Wait until the owner and the node have done their part, and give the state then. */
export async function waitFor<State extends { id: string; status: string }>(
  connection: Connection,
  ask: () => Promise<State>,
  { timeout = Infinity, signal, onStatus }: WaitOptions,
): Promise<State> {
  const deadline = performance.now() + 1000 * timeout;
  for (let last = ""; ;) {
    signal?.throwIfAborted();
    const state = await ask();
    if (state.status !== last) onStatus?.((last = state.status) as Status);
    if (!WAITING.includes(state.status)) return state;
    const left = deadline - performance.now();
    if (left <= 0)
      throw new RequestTimeoutError(`request ${state.id} is still ${state.status}; call result() again later`);
    await connection.awaitChange(state.id, state.status, Math.min(WAIT_SECONDS, left / 1000));
  }
}

export async function listRequests(connection: Connection, request: string | null) {
  return ((await connection.call(ListRequests({ request }))) as unknown[]).map(RequestState.expect);
}

export class Request<T = unknown> {
  readonly id: string;
  readonly reason: string;
  readonly filed: string;
  readonly #connection: Connection;

  constructor(connection: Connection, { id, reason, filed }: ReturnType<typeof RequestState>) {
    this.id = id;
    this.reason = reason;
    this.filed = filed;
    this.#connection = connection;
  }

  async status(): Promise<Status> {
    return (await this.#state()).status as Status;
  }

  /** Wait for the values. Rejects if the request is denied or fails. */
  async result(options: WaitOptions = {}): Promise<T> {
    await waitFor(this.#connection, () => this.#state(), options);
    return plain(await this.#connection.call(GetResult({ request: this.id }))) as T;
  }

  /** Take back a pending request, or have the node delete a result that you have fetched. */
  async withdraw(): Promise<void> {
    await this.#connection.call(Withdraw({ request: this.id }));
  }

  async #state(): Promise<ReturnType<typeof RequestState>> {
    return (await listRequests(this.#connection, this.id))[0];
  }
}
