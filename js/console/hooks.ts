/** How a view gets its data from the node, and acts on it. */

import { createContext } from "preact";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import type { Owner } from "../src/owner.ts";

export interface Live {
  owner: Owner;
  revision: number;
  online: boolean;
  /** Tells the owner, and a screen reader, that something was done. */
  announce: (text: string) => void;
}

export const LiveContext = createContext<Live | null>(null);

export function useLive(): Live {
  const live = useContext(LiveContext);
  if (!live) throw new Error("a view is shown only once the node has answered");
  return live;
}

export interface Answer<T> {
  value?: T;
  error?: string;
  retry: () => void;
}

const explain = (error: unknown) => (error instanceof Error ? error.message : String(error));

/**
 * Asks again whenever `subject` or `tick` changes, by default with every change on the node. The last answer stays in
 * view meanwhile, and one question is out at a time, so a busy node is asked no faster than it answers.
 */
export function useAnswer<T>(ask: (owner: Owner) => Promise<T>, subject = "", tick?: number): Answer<T> {
  const { owner, revision, online } = useLive();
  const [outcome, setOutcome] = useState<{ value?: T; error?: string }>({});
  const [attempt, setAttempt] = useState(0);
  const queue = useRef({ next: undefined as (() => Promise<T>) | undefined, busy: false, subject });

  useEffect(() => {
    if (!online) return;
    const state = Object.assign(queue.current, { next: () => ask(owner), subject });
    const drain = async () => {
      state.busy = true;
      for (let next; (next = queue.current.next);) {
        const asked = state.subject;
        queue.current.next = undefined;
        try {
          const value = await next();
          if (asked === state.subject) setOutcome({ value });
        } catch (error) {
          if (asked === state.subject) setOutcome((last) => ({ ...last, error: explain(error) }));
        }
      }
      state.busy = false;
    };
    if (!state.busy) void drain();
  }, [owner, online, subject, tick ?? revision, attempt]);

  const error = online || outcome.value === undefined ? outcome.error : undefined; // The banner says that it is lost.
  return { ...outcome, error, retry: () => setAttempt(attempt + 1) };
}

/** Counts up every so often, while the page can be seen. */
export function useTick(ms: number): number {
  const [tick, setTick] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => document.hidden || setTick((last) => last + 1), ms);
    return () => clearInterval(timer);
  }, [ms]);
  return tick;
}

export interface Action<T> {
  busy: boolean;
  value?: T;
  error?: string;
  /** Does nothing while the last one is under way. */
  run: (work: (owner: Owner) => Promise<T>) => void;
}

export function useAction<T = void>(): Action<T> {
  const { owner } = useLive();
  const [state, setState] = useState<Omit<Action<T>, "run">>({ busy: false });
  const run = (work: (owner: Owner) => Promise<T>) => {
    if (state.busy) return;
    setState({ busy: true });
    work(owner).then(
      (value) => setState({ busy: false, value }),
      (error: unknown) => setState({ busy: false, error: explain(error) }),
    );
  };
  return { ...state, run };
}
