/** The requests and jobs that were filed, beside the one that is being read. */

import { useState } from "preact/hooks";
import type { Filed } from "../../src/owner.ts";
import { counted } from "../format.ts";
import { useAnswer } from "../hooks.ts";
import { Icon } from "../icons.tsx";
import { Empty, Heading, Loaded, More, Status, When } from "../parts.tsx";
import { Text } from "../text.tsx";
import { Review } from "./review.tsx";

const PAGE = 50;
const FILTERS = [
  { title: "Pending", statuses: ["pending"], empty: "Nothing is waiting for you" },
  { title: "Under way", statuses: ["approved", "running", "active", "abandoned"], empty: "Nothing is under way" },
  { title: "All", statuses: [], empty: "No requests yet" },
] as const;
const KINDS = { result: "Computation", training: "Training", evaluation: "Evaluation", shared: "Shared computation" };

function Row({ request, current }: { request: Filed; current: boolean }) {
  return (
    <a href={`#/requests/${request.id}`} aria-current={current || undefined}>
      <span class="line">
        <strong>
          <Text of={request.user} />
        </strong>
        <Status of={request.status} />
      </span>
      <span class="reason">{request.reason ? <Text of={request.reason} /> : "No reason given"}</span>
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

function List({ filter, chosen }: { filter: (typeof FILTERS)[number]; chosen: string }) {
  const [limit, setLimit] = useState(PAGE);
  const answer = useAnswer((owner) => owner.requests(filter.statuses, limit), String(limit));
  return (
    <Loaded answer={answer}>
      {(requests) =>
        requests.length ? (
          <>
            <ul class="card flush filed" aria-label="Requests">
              {requests.map((request) => (
                <li key={request.id}>
                  <Row request={request} current={request.id === chosen} />
                </li>
              ))}
            </ul>
            <More when={requests.length >= limit} onClick={() => setLimit(2 * limit)} />
          </>
        ) : (
          <Empty icon="requests" title={filter.empty}>
            When somebody asks for a result or to train on private data, it appears here at once.
          </Empty>
        )
      }
    </Loaded>
  );
}

export function Requests({ item, counts }: { item: string; counts: Record<string, number> }) {
  const [filter, setFilter] = useState<(typeof FILTERS)[number]>(FILTERS[0]);
  const total = (statuses: readonly string[]) =>
    (statuses.length ? statuses : Object.keys(counts)).reduce((sum, status) => sum + (counts[status] ?? 0), 0);
  return (
    <div class={item ? "requests reading" : "requests"}>
      <Heading title="Requests" about="What people ask of your private data, and exactly what would leave." />
      <div class="inbox">
        <div class="segments" role="group" aria-label="Show">
          {FILTERS.map((each) => (
            <button type="button" aria-pressed={each === filter} onClick={() => setFilter(each)}>
              {each.title} <small>{total(each.statuses)}</small>
            </button>
          ))}
        </div>
        <List key={filter.title} filter={filter} chosen={item} />
      </div>
      {item && <Review key={item} id={item} />}
    </div>
  );
}
