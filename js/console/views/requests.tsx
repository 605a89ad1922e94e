/** The requests, jobs and studies that were filed, beside the one that is being read. */

import { useState } from "preact/hooks";
import type { Filed, Owner, Summary } from "../../src/owner.ts";
import { whole } from "../format.ts";
import { Empty, Heading } from "../parts.tsx";
import { List } from "./filed.tsx";
import { Review } from "./review.tsx";

interface Filter {
  title: string;
  empty: string;
  ask: (owner: Owner, limit: number) => Promise<Filed[]>;
  count: (summary: Summary) => number;
}

const withStatus = (...statuses: string[]): Pick<Filter, "ask" | "count"> => ({
  ask: (owner, limit) => owner.requests(statuses, limit),
  count: ({ requests }) =>
    (statuses.length ? statuses : Object.keys(requests)).reduce((sum, status) => sum + (requests[status] ?? 0), 0),
});

const PAGE = 50;
const FILTERS: [Filter, ...Filter[]] = [
  { title: "Pending", empty: "Nothing is waiting for you", ...withStatus("pending") },
  { title: "Under way", empty: "Nothing is under way", ...withStatus("approved", "running", "active", "abandoned") },
  {
    title: "Studies",
    empty: "No studies yet",
    ask: (owner, limit) => owner.studies(limit),
    count: ({ studies }) => studies,
  },
  { title: "All", empty: "No requests yet", ...withStatus() },
];

export function Requests({ item, summary }: { item: string; summary: Summary | undefined }) {
  const [filter, setFilter] = useState(FILTERS[0]);
  return (
    <div class={item ? "requests reading" : "requests"}>
      <Heading title="Requests" about="What people ask of your private data, and exactly what would leave." />
      <div class="inbox">
        <div class="segments" role="group" aria-label="Show">
          {FILTERS.map((each) => (
            <button type="button" aria-pressed={each === filter} onClick={() => setFilter(each)}>
              {each.title} <small>{whole(summary ? each.count(summary) : 0)}</small>
            </button>
          ))}
        </div>
        <List key={filter.title} label="Requests" ask={filter.ask} page={PAGE} chosen={item}>
          <Empty icon="requests" title={filter.empty}>
            When somebody asks for a study, a result or to train on private data, it appears here at once.
          </Empty>
        </List>
      </div>
      {item && <Review key={item} id={item} />}
    </div>
  );
}
