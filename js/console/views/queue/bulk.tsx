/** The dialogs that decide several requests at once. Each keeps what it first showed, whatever arrives later. */

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { Filed, Owner, RequestSummary } from "../../../src/owner.ts";
import { counted } from "../../format.ts";
import { Confirm, Notice } from "../../parts.tsx";
import { Text } from "../../text.tsx";
import { Brief } from "../decision.tsx";
import { KindOn, Purpose } from "../filed.tsx";
import { Note, noteIn } from "../note.tsx";
import { reread } from "./rows.ts";

export const AT_ONCE = 100;
const CALLS = 10; // at one time

export type Verb = "Approve" | "Deny";

/** What a dialog shows: the requests that it decides, and those that it leaves, each with why. */
export interface Batch {
  verb: Verb;
  included: Filed[];
  summaries: Map<string, RequestSummary>;
  excluded: [Filed, string][];
}

function whyNot({ status, kind, is_held }: Filed): string | null {
  if (status !== "pending") return `It is ${status} by now.`;
  return kind === "study" && is_held ? "It is a paused study. Open it to resume or end it." : null;
}

export async function prepare(owner: Owner, verb: Verb, ticked: Filed[]): Promise<Batch> {
  const rows = await reread(owner, ticked);
  const reasons = new Map(rows.map((row) => [row.id, whyNot(row)]));
  const pending = rows.filter(({ id }) => !reasons.get(id));
  const summaries = new Map<string, RequestSummary>();
  for (let at = 0; verb === "Approve" && at < pending.length; at += CALLS) {
    for (const summary of await Promise.all(pending.slice(at, at + CALLS).map(({ id }) => owner.request(id)))) {
      if (summary.why_alone) reasons.set(summary.id, `It ${summary.why_alone}.`);
      else summaries.set(summary.id, summary);
    }
  }
  const excluded = rows.flatMap((row): Batch["excluded"] => {
    const why = reasons.get(row.id);
    return why ? [[row, why]] : [];
  });
  return { verb, included: rows.filter(({ id }) => !reasons.get(id)), summaries, excluded };
}

function Named({ request, children }: { request: Filed; children?: ComponentChildren }) {
  return (
    <li>
      <div>
        <strong>
          <Text of={request.user} />: <Purpose request={request} />
        </strong>
        <small>
          <KindOn request={request} /> · <code>{request.id}</code>
        </small>
      </div>
      {children}
    </li>
  );
}

function WhyExcluded({ batch: { verb, included, excluded } }: { batch: Batch }) {
  return (
    <Notice tone="warn">
      <strong>
        {counted(excluded.length, "request")} left out{included.length > 0 && ", and listed at the end"}.
      </strong>{" "}
      {verb === "Approve" &&
        "One that could give away somebody's values is never approved with others. Open it, and decide on it alone."}
    </Notice>
  );
}

function Excluded({ batch: { excluded } }: { batch: Batch }) {
  return (
    <ul class="batch excluded" aria-label="Left out">
      {excluded.map(([request, why]) => (
        <Named request={request}>Left out. {why}</Named>
      ))}
    </ul>
  );
}

export function Bulk({ batch, onClose }: { batch: Batch; onClose: () => void }) {
  const { verb, included, summaries, excluded } = batch;
  const [many, outcome] = [counted(included.length, "request"), verb === "Approve" ? "approved" : "denied"];
  const ids = included.map(({ id }) => id);
  const act = (owner: Owner, form: FormData) =>
    verb === "Approve" ? owner.approveMany([...summaries.values()]) : owner.denyMany(ids, noteIn(form));
  if (!included.length) {
    return (
      <Explanation title={`None of these can be ${outcome} together`} onClose={onClose}>
        <WhyExcluded batch={batch} />
        <Excluded batch={batch} />
      </Explanation>
    );
  }
  return (
    <Confirm
      title={`${verb} ${many}?`}
      verb={`${verb} ${many}`}
      danger={verb === "Deny"}
      act={act}
      done={`${many} ${outcome}.`}
      onClose={onClose}
    >
      {/* The focus starts here, so that a long dialog opens at its top. */}
      <p tabIndex={-1} autofocus>
        If any of them has changed by the time that you confirm, none is {outcome}.
      </p>
      {excluded.length > 0 && <WhyExcluded batch={batch} />}
      {verb === "Deny" && <Note to="each requester" />}
      <ol class="batch" aria-label={`To be ${outcome}`}>
        {included.map((request) => {
          const summary = summaries.get(request.id);
          return (
            <Named request={{ ...request, reason: summary?.reason ?? request.reason }}>
              {summary && <Brief request={summary} />}
            </Named>
          );
        })}
      </ol>
      {excluded.length > 0 && <Excluded batch={batch} />}
    </Confirm>
  );
}

function Explanation({
  title,
  onClose,
  children,
}: {
  title: string;
  onClose: () => void;
  children: ComponentChildren;
}) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog ref={dialog} onClose={onClose} aria-label={title}>
      <form method="dialog">
        <h2>{title}</h2>
        {children}
        <div class="foot">
          <div class="actions">
            <button>Close</button>
          </div>
        </div>
      </form>
    </dialog>
  );
}
