/** The dialogs that approve, deny or stop a request. */

import { useState } from "preact/hooks";
import type { RequestSummary } from "../../src/owner.ts";
import { Confirm } from "../parts.tsx";
import { Text } from "../text.tsx";
import { Note, noteIn } from "./note.tsx";
import { Facts, Hold, Named, plainFacts, Similar, Warnings } from "./told.tsx";

/** What to call it in a sentence. */
const noun = (request: RequestSummary | null | undefined) =>
  request && ["study", "amendment", "analysis"].includes(request.kind) ? request.kind : "request";

function Consequence({ request }: { request: RequestSummary }) {
  const { kind, is_held } = request;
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
      <Hold title={`You waive the following, for this one ${noun(request)}`} request={request} />
      <p>Deny it if the result would be about somebody in particular. {final}</p>
    </>
  );
}

/** What an approval dialog says of one request. */
export function Brief({ request }: { request: RequestSummary }) {
  return (
    <>
      {" "}
      <Named request={request} />
      <Consequence request={request} />
      <Warnings request={request} />
      <Similar request={request} />
      <Facts sections={plainFacts(request).filter(([title]) => title !== "History")} />
    </>
  );
}

interface Deciding {
  onClose: () => void;
  onDecided?: (() => void) | undefined;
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
    return { verb: "Deny", question: `Deny this ${noun(request)}`, outcome: "denied" };
  }
  if (request.kind !== "study") {
    const consequence = "Nothing more of it leaves. What has left already cannot be taken back.";
    return { verb: "Stop", question: `Stop this ${noun(request)}`, outcome: "stopped", consequence };
  }
  const consequence = "It allows nothing more, even in the middle of an analysis, and it cannot be resumed.";
  return { verb: "End study", question: "End this study", outcome: "ended", consequence };
}

interface DenialProps extends Deciding {
  id: string;
  /** Missing if the node cannot show it. */
  request: RequestSummary | null | undefined;
}

export function Denial({ id, request, onClose, onDecided }: DenialProps) {
  const [refusal] = useState(refusalOf(request)); // Its words stay as they were when it opened.
  return (
    <Confirm
      title={
        <>
          {refusal.question}
          {request && (
            <>
              {" "}
              from <Text of={request.user} />
            </>
          )}
          ?
        </>
      }
      verb={refusal.verb}
      danger
      act={(owner, form) => owner.deny(id, noteIn(form)).then(onDecided)}
      done={`Request ${id} is ${refusal.outcome}.`}
      onClose={onClose}
    >
      {request ? <Named request={request} /> : <code>{id}</code>}
      {refusal.consequence && <p>{refusal.consequence}</p>}
      <Note />
    </Confirm>
  );
}
