/** The dialogs that approve, deny or stop a request. */

import type { RequestSummary } from "../../src/owner.ts";
import { Confirm, Notice } from "../parts.tsx";
import { Text } from "../text.tsx";

const NOTE_CHARACTERS = 4000;
/** The sections that have a place of their own. Any other goes in the list of facts. */
export const PLACED = ["Request", "From", "Reason", "WARNING", "Judge", "Failure", "In study"];
/** Those that the question before an approval does not repeat. */
const DETAILS = ["Classes", "Sites", "Operators"];

export const section = (request: RequestSummary, title: string) =>
  request.sections.find(([name]) => name === title)?.[1] ?? [];

export function Facts({ sections }: { sections: RequestSummary["sections"] }) {
  return (
    <dl class="facts">
      {sections.map(([title, lines]) => (
        <div>
          <dt>{title}</dt>
          {lines.map((line) => (
            <dd>
              <Text of={line} />
            </dd>
          ))}
        </div>
      ))}
    </dl>
  );
}

/** Those of a hold are shown apart. */
export function Warnings({ request }: { request: RequestSummary }) {
  return section(request, "WARNING")
    .filter((warning) => !request.held.some((reason) => warning.endsWith(reason)))
    .map((warning) => (
      <Notice tone="warn">
        <Text of={warning} />
      </Notice>
    ));
}

export function Hold({ title, reasons }: { title: string; reasons: string[] }) {
  return (
    <Notice tone="warn">
      <div class="hold">
        <h3>{title}</h3>
        {reasons.map((reason) => (
          <p>
            <Text of={reason} />
          </p>
        ))}
      </div>
    </Notice>
  );
}

/** What to call it in a sentence. */
const noun = (request: RequestSummary | null | undefined) =>
  request && ["study", "amendment", "analysis"].includes(request.kind) ? request.kind : "request";

function Consequence({ request: { kind, held, is_held } }: { request: RequestSummary }) {
  const final = "What is released cannot be taken back.";
  if (kind === "amendment") return <p>It becomes part of the study at once. {final}</p>;
  if (kind === "study") {
    const start = is_held ? "The study resumes, and its holds are counted afresh. " : "";
    return (
      <p>
        {start}Its members can run these analyses without asking you again. {final}
      </p>
    );
  }
  if (!is_held) return <p>{final}</p>;
  return (
    <>
      <Hold title="You waive the following, for this one analysis" reasons={held} />
      <p>Deny it if the result would be about somebody in particular. {final}</p>
    </>
  );
}

/** What an approval dialog says of one request. */
export function Brief({ request }: { request: RequestSummary }) {
  return (
    <>
      {" "}
      <Consequence request={request} />
      <Warnings request={request} />
      <Facts sections={request.sections.filter(([title]) => ![...PLACED, ...DETAILS].includes(title))} />
    </>
  );
}

interface Deciding {
  onClose: () => void;
  onDecided: (() => void) | undefined;
}

export function Approval({ request, onClose, onDecided }: Deciding & { request: RequestSummary }) {
  const resumes = request.kind === "study" && request.is_held;
  return (
    <Confirm
      title={
        <>
          {resumes ? "Resume" : "Approve"} this {noun(request)} from <Text of={request.user} />?
        </>
      }
      verb="Approve"
      act={(owner) => owner.approve(request.id, request.digest).then(onDecided)}
      done={`Request ${request.id} is approved.`}
      onClose={onClose}
    >
      <Brief request={request} />
    </Confirm>
  );
}

interface Refusal {
  verb: string;
  question: string;
  outcome: string;
  consequence?: string;
}

export function refusalOf(request: RequestSummary | null | undefined): Refusal {
  if (!request || (request.status === "pending" && !(request.kind === "study" && request.is_held))) {
    return { verb: "Deny", question: `Deny this ${noun(request)}?`, outcome: "denied" };
  }
  if (request.kind !== "study") return { verb: "Stop", question: `Stop this ${noun(request)}?`, outcome: "stopped" };
  const consequence = "It allows nothing more, even in the middle of an analysis, and it cannot be resumed.";
  return { verb: "End study", question: "End this study?", outcome: "ended", consequence };
}

export function Denial({ id, refusal, onClose, onDecided }: Deciding & { id: string; refusal: Refusal }) {
  return (
    <Confirm
      title={refusal.question}
      verb={refusal.verb}
      danger
      act={(owner, form) => owner.deny(id, (form.get("note") as string).trim() || null).then(onDecided)}
      done={`Request ${id} is ${refusal.outcome}.`}
      onClose={onClose}
    >
      {refusal.consequence && <p>{refusal.consequence}</p>}
      <label>
        A note for the requester, if you like
        <textarea name="note" rows={3} maxLength={NOTE_CHARACTERS} />
      </label>
    </Confirm>
  );
}
