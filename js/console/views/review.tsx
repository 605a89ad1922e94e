/** One request, with all that `syftnode requests show` says of it, and the decision. */

import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { ObjectNotFoundError } from "../../src/errors.ts";
import type { RequestSummary, Printed } from "../../src/owner.ts";
import { useAction, useAnswer, useLive } from "../hooks.ts";
import { Icon } from "../icons.tsx";
import { Empty, Loaded, Loading, Notice, Problem, When } from "../parts.tsx";
import { Listing, Text } from "../text.tsx";
import { Approval, Denial, refusalOf } from "./decision.tsx";
import { addressOf, KINDS, List, Standing } from "./filed.tsx";
import { Narrow } from "./narrow.tsx";
import { Facts, Hold, plainFacts, section, type Sections, Similar, Warnings } from "./told.tsx";

const OPEN = ["pending", "approved", "running", "active", "abandoned"];
const TITLE_CHARACTERS = 120; // A longer heading goes among the facts.
const WITHIN_PAGE = 10;
function WhyHeld({ request }: { request: RequestSummary }) {
  const { kind, held, is_held } = request;
  if (kind === "study") return is_held ? <Hold title="Paused for your decision" request={request} /> : null;
  const title = is_held ? "Held for your decision. Only stewards can see why" : "It was held, and not allowed";
  return held.length ? <Hold title={title} request={request} /> : null;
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
    <details class="folded">
      <summary>{abridged ? "Program, abridged" : "Program"}</summary>
      {abridged && request.has_program && (
        <button type="button" aria-busy={whole.busy} onClick={() => whole.run((owner) => owner.program(request.id))}>
          Show all of it
        </button>
      )}
      <Problem text={whole.error} />
      <Listing lines={whole.value?.text.split("\n") ?? request.program} label="Program" program />
      <CutShort printed={whole.value} command={`syftnode requests show ${request.id} --full`} />
    </details>
  );
}

function Preview({ id }: { id: string }) {
  const preview = useAction<Printed>();
  return (
    <section>
      <div class="line">
        <div>
          <h3>Preview</h3>
          <small>
            Runs it for you alone, and measures how many people its result depends on. The audit log notes it.
          </small>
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

/** The heading, and the facts that neither it nor anything else on the page gives. */
function arranged(request: RequestSummary): [string, Sections] {
  const { kind, reason, title } = request;
  const wanted = kind === "amendment" ? reason || "An amendment" : title || reason || "No reason given";
  const heading = wanted.length <= TITLE_CHARACTERS ? wanted : title ? KINDS[kind] : "Request";
  const why: Sections = [[kind === "study" ? "Purpose" : "Reason", reason ? [reason] : []]];
  const facts = [...why, ...plainFacts(request)].map(([name, lines]): Sections[number] => {
    const repeats = ["Reason", "Study", "Analysis"].includes(name) && lines[0] === heading;
    return [name, repeats ? lines.slice(1) : lines];
  });
  return [heading, facts.filter(([, lines]) => lines.length)];
}

function Within({ id }: { id: string }) {
  const label = "Analyses and amendments";
  return (
    <section>
      <h3>{label}</h3>
      <List label={label} ask={(owner, limit) => owner.requests([], limit, id)} page={WITHIN_PAGE}>
        <small>None so far.</small>
      </List>
    </section>
  );
}

function Body({ request }: { request: RequestSummary }) {
  const [heading, facts] = arranged(request);
  return (
    <>
      <header>
        <div class="line">
          <h2>
            <Text of={heading} />
          </h2>
          <Standing request={request} />
        </div>
        <small>
          {KINDS[request.kind]} from{" "}
          <strong>
            <Text of={request.user} />
          </strong>{" "}
          · <When at={request.filed} /> · <code>{request.id}</code>
        </small>
        {request.study !== null && (
          <small>
            For the study{" "}
            <a href={addressOf(request.study)}>
              <Text of={request.study_title ?? request.study} />
            </a>
          </small>
        )}
      </header>
      {section(request, "Failure").map((failure) => (
        <Notice tone="bad">
          It failed, and only stewards are told why: <Text of={failure} />
        </Notice>
      ))}
      <WhyHeld request={request} />
      <Warnings request={request} />
      <Facts sections={facts} />
      <Similar request={request} linked />
      {request.kind === "study" && <Within id={request.id} />}
      {request.has_preview && request.has_program && <Preview id={request.id} />}
      {request.details.length > 0 && (
        <details class="folded">
          <summary>Technical details</summary>
          <Facts sections={request.sections.filter(([title]) => request.details.includes(title))} />
        </details>
      )}
      {request.program.length > 0 && <Program request={request} />}
    </>
  );
}

function unlessMissing(error: unknown): null {
  if (error instanceof ObjectNotFoundError) return null;
  throw error;
}

interface ReviewProps {
  id: string;
  /** Where its link back leads. */
  back?: string;
  pager?: ComponentChildren;
  /** Called after an approval or a denial. */
  onDecided?: () => void;
}

export function Review({ id, back = "#/requests", pager, onDecided }: ReviewProps) {
  const { online } = useLive();
  const answer = useAnswer((owner) => owner.request(id).catch(unlessMissing));
  // It holds the request as it was when the owner pressed Approve, whatever arrives later.
  const [approving, setApproving] = useState<RequestSummary>();
  const [denying, setDenying] = useState(false);
  const [narrowing, setNarrowing] = useState(false);
  const article = useRef<HTMLElement>(null);
  useEffect(() => {
    scrollTo(0, 0);
    article.current?.focus({ preventScroll: true });
  }, []);

  const request = answer.value;
  const refusal = refusalOf(request);
  // A request that cannot be shown can still be denied.
  const isOpen = request ? OPEN.includes(request.status) : answer.error !== undefined;
  return (
    <article class="card review" ref={article} tabIndex={-1} aria-label="Request">
      {pager}
      <a class="back" href={back}>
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
            {request?.scope && (
              <button type="button" disabled={!online} onClick={() => setNarrowing(true)}>
                Narrow
              </button>
            )}
            <button type="button" disabled={!online} onClick={() => setDenying(true)}>
              {refusal.verb}
            </button>
            {request?.status === "pending" && (
              <button type="button" class="primary" disabled={!online} onClick={() => setApproving(request)}>
                Approve
              </button>
            )}
          </div>
        </footer>
      )}
      {approving && <Approval request={approving} onDecided={onDecided} onClose={() => setApproving(undefined)} />}
      {narrowing && request?.scope && (
        <Narrow request={request} scope={request.scope} onClose={() => setNarrowing(false)} />
      )}
      {denying && <Denial id={id} request={request} onDecided={onDecided} onClose={() => setDenying(false)} />}
    </article>
  );
}
