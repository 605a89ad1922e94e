/** The requests, jobs and studies that were filed, beside the one that is being read. */

import { useEffect, useRef, useState } from "preact/hooks";
import type { Filed, Summary } from "../../src/owner.ts";
import { whole } from "../format.ts";
import { Heading } from "../parts.tsx";
import { addressOf } from "./filed.tsx";
import { Filters, PENDING, Tabs, useQuery } from "./queue/filters.tsx";
import { Inbox } from "./queue/inbox.tsx";
import { KeysHint, open, Pager, useKeys } from "./queue/pager.tsx";
import { useKeptPlace, usePlace } from "./queue/place.ts";
import { useRows } from "./queue/rows.ts";
import { Review } from "./review.tsx";

/** More rows are fetched when the one that is being read is this near the end. */
const AHEAD = 5;

export function Requests({ item, summary }: { item: string; summary: Summary | undefined }) {
  const query = useQuery();
  const place = usePlace();
  const [ticks, setTicks] = useState({ key: "", ids: new Set<string>() });
  const list = useRows(query, item, place.isInUse);
  const { rows, left } = list;
  useKeptPlace(place, rows.length ? list.key : null, item);

  // A tick does not outlast its list, or a decision: a request that is held later is not ticked.
  const ticked = rows.filter(({ id, status }) => ticks.key === list.key && ticks.ids.has(id) && status === "pending");
  const tick = (chosen: Filed[]) => setTicks({ key: list.key, ids: new Set(chosen.map(({ id }) => id)) });
  useEffect(() => {
    if (ticked.length < ticks.ids.size) tick(ticked);
  });

  const live = rows.filter(({ id }) => id === item || !left.has(id));
  const at = live.findIndex(({ id }) => id === item);
  const neighbours = { previous: live[at - 1], next: live[at + 1] };
  useKeys(neighbours, item);
  const isNearEnd = at >= 0 && at >= live.length - AHEAD && list.matches >= query.limit;
  useEffect(() => {
    if (isNearEnd) query.showMore();
  }, [isNearEnd]);

  // A decision is answered later, when the list may have changed, or the steward may have gone elsewhere.
  const afterDecision = useRef(() => {});
  afterDecision.current = () => {
    const isStillOpen = location.hash === addressOf(item);
    if (isStillOpen && query.tab === PENDING && at >= 0) open(neighbours.next ?? neighbours.previous, item);
  };
  const update = () => {
    if (list.arrived) place.toTop();
    list.update();
  };

  const position = at < 0 ? "Not in this list" : `${whole(at + 1)} of ${whole(live.length)}${list.hasMore ? "+" : ""}`;
  return (
    <div class={item ? "requests reading" : rows.length ? "requests" : "requests bare"}>
      <Heading title="Requests" about="What people ask of your private data, and exactly what would leave." />
      <div class="queue-controls">
        <Tabs query={query} summary={summary} />
        <Filters query={query} rows={rows} />
      </div>
      <div class="inbox">
        <Inbox {...{ query, list, ticked, tick }} chosen={item} scroller={place.list} onUpdate={update} />
      </div>
      {item ? (
        <div class="reader" key={item}>
          <Review
            id={item}
            back={addressOf()}
            pager={live.length > 0 && <Pager {...neighbours} chosen={item} position={position} />}
            onDecided={() => afterDecision.current()}
          />
        </div>
      ) : (
        rows.length > 0 && (
          <div class="reader unread">
            <p>Choose a request to read it, or tick several to decide them together.</p>
            <KeysHint />
          </div>
        )
      )}
    </div>
  );
}
