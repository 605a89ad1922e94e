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
  shared: "Shared computation",
  study: "Study",
  amendment: "Amendment",
  analysis: "Analysis",
};
/** A study's statuses have the names that its members see. */
const OF_A_STUDY: Record<string, string> = { stopped: "ended", done: "closed", withdrawn: "closed" };

export function Standing({ request: { kind, status, is_held } }: { request: Described }) {
  if (kind === "study") return <Status of={status} word={is_held ? "paused" : (OF_A_STUDY[status] ?? status)} />;
  return <Status of={status} word={is_held ? "held" : status} />;
}

function Row({ request, current }: { request: Filed; current: boolean }) {
  const about = request.kind === "study" ? request.title : request.reason || request.title;
  return (
    <a href={`#/requests/${request.id}`} aria-current={current || undefined}>
      <span class="line">
        <strong>
          <Text of={request.user} />
        </strong>
        <Standing request={request} />
      </span>
      <span class="reason">{about ? <Text of={about} /> : "No reason given"}</span>
      <small>
        {KINDS[request.kind]}
        {request.datasets.length > 0 && " on "}
        <Text of={request.datasets.join(", ")} />
      </small>
      <small class="line">
        <When at={request.filed} />
        {request.warnings > 0 && (
          <span class="warned">
            <Icon name="warning" />
            {counted(request.warnings, "warning")}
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
  chosen?: string;
  /** What to show if there are none. */
  children: ComponentChildren;
}

export function List({ label, ask, page, chosen, children }: ListProps) {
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
                  <Row request={request} current={request.id === chosen} />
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
