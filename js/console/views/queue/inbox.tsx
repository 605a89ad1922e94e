/** The list of requests, with a tick for each that is pending. */

import type { Ref } from "preact";
import { useState } from "preact/hooks";
import type { Filed } from "../../../src/owner.ts";
import { whole } from "../../format.ts";
import { useAction, useLive } from "../../hooks.ts";
import { Empty, Loaded, More, Problem } from "../../parts.tsx";
import { printable } from "../../text.tsx";
import { Row } from "../filed.tsx";
import { AT_ONCE, type Batch, Bulk, prepare, type Verb } from "./bulk.tsx";
import { MOST_ROWS, type Query } from "./filters.tsx";
import type { Rows } from "./rows.ts";

const isPending = ({ status }: Filed) => status === "pending";

interface TicksProps {
  list: Rows;
  ticked: Filed[];
  tick: (rows: Filed[]) => void;
  onUpdate: () => void;
}

/** It is always as tall, so that what comes and goes in it moves no row. */
function Bar({ list, ticked, tick, onUpdate }: TicksProps) {
  const { online } = useLive();
  const [batch, setBatch] = useState<Batch>();
  const preparing = useAction();
  const pending = list.rows.filter(isPending).slice(0, AT_ONCE);
  const decide = (verb: Verb) => (
    <button
      type="button"
      aria-label={`${verb} the ticked requests`}
      disabled={!online}
      aria-busy={preparing.busy}
      onClick={() => preparing.run(async (owner) => setBatch(await prepare(owner, verb, ticked)))}
    >
      {verb}
    </button>
  );
  const count = ticked.length
    ? `${ticked.length} ticked${ticked.length < AT_ONCE ? "" : " (limit)"}`
    : `${list.hasMore ? "The first " : ""}${whole(list.matches)}${list.hasMore ? "" : " in this list"}`;
  return (
    <div class="queue-bar">
      <div class="line">
        <label class="tick">
          <input
            type="checkbox"
            aria-label={ticked.length ? "Untick all" : `Tick all that are pending, up to ${AT_ONCE}`}
            disabled={!pending.length}
            checked={ticked.length > 0}
            indeterminate={ticked.length > 0 && ticked.length < pending.length}
            onChange={() => tick(ticked.length ? [] : pending)}
          />
        </label>
        <small aria-live="polite">{count}</small>
        {ticked.length > 0 ? (
          <>
            {decide("Deny")}
            {decide("Approve")}
          </>
        ) : (
          (list.arrived > 0 || list.left.size > 0) && (
            <button type="button" onClick={onUpdate}>
              {list.arrived ? `Show ${whole(list.arrived)} new` : "Update the list"}
            </button>
          )
        )}
      </div>
      <Problem text={preparing.error} />
      {batch && <Bulk batch={batch} onClose={() => setBatch(undefined)} />}
    </div>
  );
}

function Nothing({ query }: { query: Query }) {
  return query.isNarrowed ? (
    <Empty icon="search" title="No request matches">
      <button type="button" class="link" onClick={query.clear}>
        Clear the search and the filters
      </button>
      {query.tab.name !== "all" && ", or look under All."}
    </Empty>
  ) : (
    <Empty icon="requests" title={query.tab.empty}>
      When somebody asks for a study, a result or to train on private data, it appears here at once.
    </Empty>
  );
}

interface InboxProps extends TicksProps {
  query: Query;
  chosen: string;
  scroller: Ref<HTMLDivElement>;
}

export function Inbox({ query, chosen, scroller, ...ticks }: InboxProps) {
  const { list, ticked, tick } = ticks;
  const item = (request: Filed) => {
    const isTicked = ticked.includes(request);
    const about = printable(request.reason || request.title);
    return (
      <li key={request.id} data-id={request.id} class={list.left.has(request.id) ? "left" : undefined}>
        <label class="tick">
          {isPending(request) && (
            <input
              type="checkbox"
              aria-label={`Tick ${printable(request.user)}: ${about}`}
              checked={isTicked}
              disabled={!isTicked && ticked.length >= AT_ONCE}
              onChange={() => tick(isTicked ? ticked.filter((each) => each !== request) : [...ticked, request])}
            />
          )}
        </label>
        <Row request={request} current={request.id === chosen} />
      </li>
    );
  };
  return (
    <Loaded answer={list.answer}>
      {() => (
        <div class={list.rows.length ? "card flush queue" : undefined}>
          {list.rows.length ? <Bar {...ticks} /> : <Nothing query={query} />}
          {list.rows.length > 0 && (
            <div class="queue-rows" ref={scroller}>
              <ul class="filed" aria-label="Requests">
                {list.rows.map(item)}
              </ul>
              <More when={list.hasMore && query.limit < MOST_ROWS} onClick={query.showMore} />
              {list.matches >= MOST_ROWS && <small>No more can be listed. Search or filter to find the others.</small>}
            </div>
          )}
        </div>
      )}
    </Loaded>
  );
}
