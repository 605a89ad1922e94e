/** What the views are made of. */

import type { ComponentChildren } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";
import type { Owner } from "../src/owner.ts";
import { moment } from "./format.ts";
import { type Answer, useAction, useLive } from "./hooks.ts";
import { Icon, type IconName } from "./icons.tsx";
import { Text } from "./text.tsx";

interface Parent {
  children?: ComponentChildren;
}

export function Heading({ title, about, children }: Parent & { title: string; about: string }) {
  return (
    <header class="heading">
      <div>
        <h1>{title}</h1>
        <p>{about}</p>
      </div>
      {children}
    </header>
  );
}

export function Empty({ icon, title, children }: Parent & { icon: IconName; title: string }) {
  return (
    <div class="empty">
      <Icon name={icon} />
      <h2>{title}</h2>
      <p>{children}</p>
    </div>
  );
}

export function Notice({ tone, children }: Parent & { tone: "good" | "warn" | "bad" }) {
  return (
    <div class={`notice ${tone}`} role={tone === "bad" ? "alert" : undefined}>
      <Icon name={tone === "good" ? "check" : "warning"} />
      <div>{children}</div>
    </div>
  );
}

export function Problem({ text, retry }: { text: string | undefined; retry?: () => void }) {
  return text === undefined ? null : (
    <Notice tone="bad">
      <Text of={text.charAt(0).toUpperCase() + text.slice(1).replace(/\.?$/, ".")} />{" "}
      {retry && (
        <button type="button" class="link" onClick={retry}>
          Try again
        </button>
      )}
    </Notice>
  );
}

export function Loading({ text = "Loading" }: { text?: string }) {
  return (
    <p class="loading" role="status">
      <span class="spinner" />
      {text}
    </p>
  );
}

/** The answer once it has come, or why it has not. */
export function Loaded<T>({ answer, children }: { answer: Answer<T>; children: (value: T) => ComponentChildren }) {
  return (
    <>
      <Problem text={answer.error} retry={answer.retry} />
      {answer.value !== undefined ? children(answer.value) : answer.error === undefined && <Loading />}
    </>
  );
}

const TONES: Record<string, string> = {
  pending: "warn",
  approved: "busy",
  running: "busy",
  active: "busy",
  done: "good",
  failed: "bad",
  denied: "bad",
  stopped: "bad",
  abandoned: "warn",
};

/** `word` is what to call it, if not by its own name. */
export function Status({ of, word = of }: { of: string; word?: string }) {
  return <span class={`badge status ${TONES[of] ?? ""}`}>{word}</span>;
}

export function When({ at, exact = false }: { at: string; exact?: boolean }) {
  return (
    <time dateTime={at} title={at}>
      {moment(at, exact)}
    </time>
  );
}

export function Meter({ part, whole, label, low }: { part: number; whole: number; label: string; low?: boolean }) {
  return (
    <div
      class={low ? "meter low" : "meter"}
      role="meter"
      aria-label={label}
      aria-valuenow={part}
      aria-valuemin={0}
      aria-valuemax={whole}
    >
      <div style={{ width: `${whole > 0 ? Math.min((100 * part) / whole, 100) : 0}%` }} />
    </div>
  );
}

interface TableProps<Row> {
  label: string;
  rows: Row[];
  keyOf: (row: Row, at: number) => string | number;
  /** By heading. One that is empty is for buttons. */
  columns: Record<string, (row: Row) => ComponentChildren>;
}

/** On a phone each row becomes a card, whose cells carry their own headings. */
export function Table<Row>({ label, rows, keyOf, columns }: TableProps<Row>) {
  const entries = Object.entries(columns);
  return (
    <div class="card flush">
      <table aria-label={label}>
        <thead>
          <tr>{entries.map(([title]) => (title ? <th scope="col">{title}</th> : <td />))}</tr>
        </thead>
        <tbody>
          {rows.map((row, at) => (
            <tr key={keyOf(row, at)}>
              {entries.map(([title, cell]) => (
                <td data-title={title}>
                  <div>{cell(row)}</div>
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

interface ConfirmProps extends Parent {
  title: ComponentChildren;
  verb: string;
  danger?: boolean;
  act: (owner: Owner, form: FormData) => Promise<unknown>;
  /** What to announce once it is done. */
  done: string;
  onClose: () => void;
}

/** Asks before something that cannot be undone. The focus never starts on the button that does it. */
export function Confirm({ title, verb, danger, act, done, onClose, children }: ConfirmProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  const { online, announce } = useLive();
  const action = useAction();
  const id = useId();
  useLayoutEffect(() => {
    dialog.current?.showModal();
    dialog.current?.scrollTo(0, 0); // The focus would scroll a tall one to its foot.
  }, []);

  const submit = (event: SubmitEvent) => {
    event.preventDefault();
    const form = new FormData(event.target as HTMLFormElement);
    action.run(async (owner) => {
      await act(owner, form);
      announce(done);
      dialog.current?.close();
      document.querySelector("main")?.focus({ preventScroll: true }); // The button that opened this is about to go.
    });
  };
  return (
    <dialog ref={dialog} onClose={onClose} aria-labelledby={id}>
      <form onSubmit={submit}>
        <h2 id={id}>{title}</h2>
        {children}
        <div class="foot">
          <Problem text={action.error} />
          <div class="actions">
            <button type="button" onClick={() => dialog.current?.close()}>
              Cancel
            </button>
            <button class={danger ? "danger" : "primary"} disabled={!online} aria-busy={action.busy}>
              {verb}
            </button>
          </div>
        </div>
      </form>
    </dialog>
  );
}

/** Offers more of a list that has as many rows as were asked for. */
export function More({ when, onClick }: { when: boolean; onClick: () => void }) {
  return when ? (
    <button type="button" class="more" onClick={onClick}>
      Show more
    </button>
  ) : null;
}
