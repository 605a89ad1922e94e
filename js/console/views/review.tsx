/** One request, with all that `syftnode requests show` says of it, and the decision. */

import { useEffect, useRef, useState } from "preact/hooks";
import { ObjectNotFoundError } from "../../src/errors.ts";
import type { RequestSummary, Printed } from "../../src/owner.ts";
import { useAction, useAnswer, useLive } from "../hooks.ts";
import { Icon } from "../icons.tsx";
import { Confirm, Empty, Loaded, Loading, Notice, Problem, Status, When } from "../parts.tsx";
import { Listing, Text } from "../text.tsx";

const OPEN = ["pending", "approved", "running", "active", "abandoned"];
const NOTE_CHARACTERS = 4000;
const TITLE_CHARACTERS = 120; // A longer reason goes among the facts.
/** The sections that have a place of their own. Any other goes in the list of facts. */
const PLACED = ["Request", "From", "Reason", "WARNING", "Judge", "Failure"];
/** Those that the question before an approval does not repeat. */
const DETAILS = ["Classes", "Sites", "Operators"];

const section = (request: RequestSummary, title: string) =>
  request.sections.find(([name]) => name === title)?.[1] ?? [];

function Facts({ sections }: { sections: RequestSummary["sections"] }) {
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

function Warnings({ request }: { request: RequestSummary }) {
  return section(request, "WARNING").map((warning) => (
    <Notice tone="warn">
      <Text of={warning} />
    </Notice>
  ));
}

function CutShort({ printed, command }: { printed: Printed | undefined; command: string }) {
  return printed && !printed.whole ? (
    <Notice tone="warn">
      This is only the beginning. <code>{command}</code> prints all of it.
    </Notice>
  ) : null;
}

function Program({ request }: { request: RequestSummary }) {
  const whole = useAction<Printed>();
  const abridged = request.abridged && !whole.value;
  return (
    <section>
      <div class="line">
        <h3>{abridged ? "Program, abridged" : "Program"}</h3>
        {abridged && request.has_program && (
          <button type="button" aria-busy={whole.busy} onClick={() => whole.run((owner) => owner.program(request.id))}>
            Show all of it
          </button>
        )}
      </div>
      <Problem text={whole.error} />
      <Listing lines={whole.value?.text.split("\n") ?? request.program} label="Program" program />
      <CutShort printed={whole.value} command={`syftnode requests show ${request.id} --full`} />
    </section>
  );
}

function Preview({ id }: { id: string }) {
  const preview = useAction<Printed>();
  return (
    <section>
      <div class="line">
        <div>
          <h3>Preview</h3>
          <small>Runs the program on the real rows, for you alone. The audit log notes it.</small>
        </div>
        <button type="button" aria-busy={preview.busy} onClick={() => preview.run((owner) => owner.preview(id))}>
          Run preview
        </button>
      </div>
      <Problem text={preview.error} />
      {preview.busy && <Loading text="Running" />}
      {preview.value && <Listing lines={preview.value.text.split("\n")} label="Preview" />}
      <CutShort printed={preview.value} command={`syftnode requests show ${id} --preview`} />
    </section>
  );
}

function Approval({ request, onClose }: { request: RequestSummary; onClose: () => void }) {
  return (
    <Confirm
      title={
        <>
          Approve this request from <Text of={request.user} />?
        </>
      }
      verb="Approve"
      act={(owner) => owner.approve(request.id, request.digest)}
      done={`Request ${request.id} is approved.`}
      onClose={onClose}
    >
      <p>What is released cannot be taken back.</p>
      <Warnings request={request} />
      <Facts sections={request.sections.filter(([title]) => ![...PLACED, ...DETAILS].includes(title))} />
    </Confirm>
  );
}

function Denial({ id, verb, onClose }: { id: string; verb: string; onClose: () => void }) {
  return (
    <Confirm
      title={`${verb} this request?`}
      verb={verb}
      danger
      act={(owner, form) => owner.deny(id, (form.get("note") as string).trim() || null)}
      done={`Request ${id} is ${verb === "Stop" ? "stopped" : "denied"}.`}
      onClose={onClose}
    >
      <label>
        A note for the requester, if you like
        <textarea name="note" rows={3} maxLength={NOTE_CHARACTERS} />
      </label>
    </Confirm>
  );
}

function Body({ request }: { request: RequestSummary }) {
  const [reason = ""] = section(request, "Reason");
  const isTitle = reason.length <= TITLE_CHARACTERS;
  const facts = request.sections.filter(([title]) => !PLACED.includes(title) || (title === "Reason" && !isTitle));
  return (
    <>
      <header>
        <div class="line">
          <h2>{reason ? <Text of={isTitle ? reason : "Request"} /> : "No reason given"}</h2>
          <Status of={request.status} />
        </div>
        <small>
          From{" "}
          <strong>
            <Text of={request.user} />
          </strong>{" "}
          · <When at={request.filed} /> · <code>{request.id}</code>
        </small>
      </header>
      {section(request, "Failure").map((failure) => (
        <Notice tone="bad">
          It failed, and only you are told why: <Text of={failure} />
        </Notice>
      ))}
      <Warnings request={request} />
      <Facts sections={facts} />
      <Program request={request} />
      {request.has_preview && request.has_program && <Preview id={request.id} />}
    </>
  );
}

function unlessMissing(error: unknown): null {
  if (error instanceof ObjectNotFoundError) return null;
  throw error;
}

export function Review({ id }: { id: string }) {
  const { online } = useLive();
  const answer = useAnswer((owner) => owner.request(id).catch(unlessMissing));
  // It holds the request as it was when the owner pressed Approve, whatever arrives later.
  const [approving, setApproving] = useState<RequestSummary>();
  const [denying, setDenying] = useState(false);
  const article = useRef<HTMLElement>(null);
  useEffect(() => {
    scrollTo(0, 0);
    article.current?.focus({ preventScroll: true });
  }, []);

  const request = answer.value;
  const refusal = !request || request.status === "pending" ? "Deny" : "Stop";
  // A request that cannot be shown can still be denied.
  const isOpen = request ? OPEN.includes(request.status) : answer.error !== undefined;
  return (
    <article class="card review" ref={article} tabIndex={-1} aria-label="Request">
      <a class="back" href="#/requests">
        <Icon name="back" />
        Requests
      </a>
      <Loaded answer={answer}>
        {(shown) =>
          shown ? (
            <Body request={shown} />
          ) : (
            <Empty icon="requests" title="No such request">
              It may have been filed with another node.
            </Empty>
          )
        }
      </Loaded>
      {isOpen && (
        <footer>
          <small>{request?.status === "pending" && section(request, "Judge").join(" ")}</small>
          <div class="actions">
            <button type="button" disabled={!online} onClick={() => setDenying(true)}>
              {refusal}
            </button>
            {request?.status === "pending" && (
              <button type="button" class="primary" disabled={!online} onClick={() => setApproving(request)}>
                Approve
              </button>
            )}
          </div>
        </footer>
      )}
      {approving && <Approval request={approving} onClose={() => setApproving(undefined)} />}
      {denying && <Denial id={id} verb={refusal} onClose={() => setDenying(false)} />}
    </article>
  );
}
