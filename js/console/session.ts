/** The page's link to its node: it holds the token, notices every change, and reconnects for as long as it is open. */

import { connectOwner, type Owner } from "../src/owner.ts";
import { shownLinks } from "./shown-links.ts";

const STORED = "syftnode.token";
const LONGEST_PAUSE_MS = 5000;
const BETWEEN_CHANGES_MS = 200; // Training can change the state hundreds of times a second.
const ASKING_MS = 10_000;
const ASKING_ONCE_CUT_MS = 500; // The page shows that it is offline only after this.

export type Phase =
  | { name: "locked"; problem?: string }
  | { name: "connecting"; problem?: string }
  | { name: "live" | "lost"; owner: Owner; revision: number };

const pause = (ms: number) => new Promise((done) => setTimeout(done, ms));

/** The token in the console's address or in a link, or else the text itself. */
export const tokenIn = (text: string): string => /[#?&]token=([\w-]+)/.exec(text)?.[1] ?? text.trim();

/** A tab's storage lets a reload keep its token. A browser may forbid it, and then a reload asks again. */
function stored(action: (storage: Storage) => unknown): string | null {
  try {
    return (action(sessionStorage) as string | undefined) ?? null;
  } catch {
    return null;
  }
}

/** Why the node refuses this token, if it does. A browser hides the status of a WebSocket's handshake, so ask again. */
async function refusal(token: string, hasWorked: boolean, ms: number): Promise<string | undefined> {
  const options = { headers: { Authorization: `Bearer ${token}` }, signal: AbortSignal.timeout(ms) };
  const status = await fetch("../owner", options).then(
    (response) => response.status,
    () => 0,
  );
  if (![401, 403, 429].includes(status)) return undefined;
  if (hasWorked)
    return "Your link was revoked or replaced, so the console is locked. Ask the node's owner for a new one.";
  if (status === 403) return "That is not the owner's token, or a steward's. A user's link does not open the console.";
  return "This node does not know that token. It may have been revoked or replaced; ask the node's owner for a new link.";
}

export class Session {
  phase: Phase = { name: "locked" };
  onChange: (phase: Phase) => void = () => undefined;
  #run = 0; // A loop ends once another has begun.

  /** Takes a token out of the address bar, or goes on with the tab's. */
  start(): void {
    const fromAddress = () => {
      if (!location.hash.startsWith("#token=")) return false;
      const token = tokenIn(location.hash);
      history.replaceState(null, "", location.pathname);
      this.unlock(token);
      return true;
    };
    addEventListener("hashchange", fromAddress);
    const kept = stored((storage) => storage.getItem(STORED));
    if (!fromAddress() && kept) this.unlock(kept);
  }

  unlock(token: string): void {
    if (!/^[\w-]+$/.test(token)) {
      this.lock("That has no token in it. Paste the whole link.");
      return;
    }
    this.#leave({ name: "connecting" });
    stored((storage) => storage.setItem(STORED, token));
    void this.#stayConnected(token, this.#run);
  }

  lock(problem?: string): void {
    stored((storage) => storage.removeItem(STORED));
    this.#leave(problem ? { name: "locked", problem } : { name: "locked" });
  }

  #leave(next: Phase): void {
    this.#run += 1;
    shownLinks.kept = [];
    if ("owner" in this.phase) this.phase.owner.close();
    this.#set(next);
  }

  #set(phase: Phase): void {
    this.phase = phase;
    this.onChange(phase);
  }

  async #stayConnected(token: string, run: number): Promise<void> {
    const link = new URL(`../?token=${token}`, location.href).href.replace("http", "ws");
    for (let failures = 0; run === this.#run; failures += 1) {
      const owner = await connectOwner(link).catch(() => undefined);
      if (owner) {
        await this.#follow(owner, run);
        failures = 0;
      }
      const problem = await refusal(token, "owner" in this.phase, owner ? ASKING_ONCE_CUT_MS : ASKING_MS);
      if (run !== this.#run) return;
      if (problem) this.lock(problem);
      else if ("owner" in this.phase) this.#set({ ...this.phase, name: "lost" });
      else this.#set({ name: "connecting", problem: "The node does not answer. Still trying." });
      await pause(Math.min(250 * 2 ** failures, LONGEST_PAUSE_MS));
    }
  }

  /** Returns when the connection is of no more use. */
  async #follow(owner: Owner, run: number): Promise<void> {
    for (let seen: number | null = null; run === this.#run;) {
      const revision: number | null = await owner.awaitChange(seen).catch(() => null);
      if (revision === null || run !== this.#run) break;
      if (revision !== seen) this.#set({ name: "live", owner, revision });
      seen = revision;
      await pause(BETWEEN_CHANGES_MS);
    }
    owner.close();
  }
}
