/** A list of requests, and what each is called. */

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { Described, Filed, Owner } from "../../src/owner.ts";
import { counted } from "../format.ts";
import { useAnswer } from "../hooks.ts";
import { Icon } from "../icons.tsx";
import { Loaded, More, Status, When } from "../parts.tsx";
import { Text } from "../text.tsx";

export const KINDS: Record<Described["kind"], string> = {
  result: "Computation",
  training: "Training",
  evaluation: "Evaluation",
  boosting: "Boosted trees",
  shared: "Shared computation",
  study: "Study",
  amendment: "Amendment",
  analysis: "Analysis",
};
/** A study's statuses have the names that its members see. */
const OF_A_STUDY: Record<string, string> = { stopped: "ended", done: "closed", withdrawn: "closed" };

/** A request's address, or without an id the list's. It keeps the list's filters. */
export const addressOf = (id?: string) =>
  `#/requests${id === undefined ? "" : `/${id}`}${/\?.*/.exec(location.hash)?.[0] ?? ""}`;

export function Standing({ request: { kind, status, is_held } }: { request: Described }) {
  if (kind === "study") return <Status of={status} word={is_held ? "paused" : (OF_A_STUDY[status] ?? status)} />;
  return <Status of={status} word={is_held ? "held" : status} />;
}

export function Purpose({ request: { kind, title, reason } }: { request: Described }) {
  const about = kind === "study" ? title : reason || title;
  return about ? <Text of={about} /> : <>No reason given</>;
}

export function KindOn({ request }: { request: Filed }) {
  return (
    <>
      {KINDS[request.kind]}
      {request.datasets.length > 0 && " on "}
      <Text of={request.datasets.join(", ")} />
    </>
  );
}

export function Row({ request, current = false }: { request: Filed; current?: boolean }) {
  return (
    <a href={addressOf(request.id)} aria-current={current || undefined}>
      <span class="line">
        <strong>
          <Text of={request.user} />
        </strong>
        <Standing request={request} />
      </span>
      <span class="reason">
        <Purpose request={request} />
      </span>
      <small>
        <KindOn request={request} />
      </small>
      <small class="line">
        <When at={request.filed} />
        {request.gravity && (
          <span class={`warned ${request.gravity}`}>
            <Icon name={request.gravity === "note" ? "info" : "warning"} />
            <strong>{request.gravity}</strong> · {counted(request.warnings, "warning")}
          </span>
        )}
      </small>
    </a>
  );
}

interface ListProps {
  label: string;
  ask: (owner: Owner, limit: number) => Promise<Filed[]>;
  /** How many to begin with. */
  page: number;
  /** What to show if there are none. */
  children: ComponentChildren;
}

export function List({ label, ask, page, children }: ListProps) {
  const [limit, setLimit] = useState(page);
  const answer = useAnswer((owner) => ask(owner, limit), String(limit));
  return (
    <Loaded answer={answer}>
      {(requests) =>
        requests.length ? (
          <>
            <ul class="card flush filed" aria-label={label}>
              {requests.map((request) => (
                <li key={request.id}>
                  <Row request={request} />
                </li>
              ))}
            </ul>
            <More when={requests.length >= limit} onClick={() => setLimit(2 * limit)} />
          </>
        ) : (
          children
        )
      }
    </Loaded>
  );
}
