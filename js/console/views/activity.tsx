/** Live connections and memory. They change with no entry in the log, so this view asks at intervals. */

import { useState } from "preact/hooks";
import type { Activity as Now } from "../../src/owner.ts";
import { bytes, duration, whole } from "../format.ts";
import { useAnswer, useTick } from "../hooks.ts";
import { Empty, Heading, Loaded, Meter, More, Table } from "../parts.tsx";
import { Text } from "../text.tsx";

const INTERVAL_MS = 1500;
const PAGE = 100;
const NEARLY_FULL = 0.8;

const user = (row: { user: string }) => (
  <strong>
    <Text of={row.user} />
  </strong>
);

function Body({ now }: { now: Now }) {
  const [limit, setLimit] = useState(PAGE);
  const figures = {
    Connections: whole(now.connections.filter((each) => !each.on_lease).length),
    "Node's memory": bytes(now.memory),
    Refusals: whole(Object.values(now.refusals).reduce((sum, count) => sum + count, 0)),
    "Running for": duration(now.time - now.started),
  };
  return (
    <>
      <dl class="figures tiles">
        {Object.entries(figures).map(([title, figure]) => (
          <div class="card">
            <dt>{title}</dt>
            <dd>{figure}</dd>
          </div>
        ))}
      </dl>
      {now.workers.length > 0 && (
        <>
          <h2>Workers</h2>
          <Table
            label="Workers"
            rows={now.workers}
            keyOf={(worker) => worker.user}
            columns={{
              User: user,
              Memory: ({ memory }) => `${bytes(memory)} of ${bytes(now.quota)}`,
              Quota: ({ memory }) => (
                <Meter
                  part={memory ?? 0}
                  whole={now.quota}
                  label="Memory"
                  low={(memory ?? 0) > NEARLY_FULL * now.quota}
                />
              ),
            }}
          />
        </>
      )}
      {now.connections.length ? (
        <>
          <h2>Connections</h2>
          <Table
            label="Connections"
            rows={now.connections.slice(0, limit)}
            keyOf={(_, at) => at}
            columns={{
              User: user,
              From: (each) => <Text of={each.address} />,
              Codec: (each) => <Text of={each.codec} />,
              For: (each) => duration(now.time - each.since),
              State: (each) =>
                each.on_lease ? (
                  <span class="badge warn">away, on lease</span>
                ) : (
                  <span class="badge good">connected</span>
                ),
            }}
          />
          <More when={now.connections.length > limit} onClick={() => setLimit(2 * limit)} />
        </>
      ) : (
        <Empty icon="activity" title="Nobody is connected">
          Each user who connects appears here, with the memory that their worker holds.
        </Empty>
      )}
    </>
  );
}

export function Activity() {
  const answer = useAnswer((owner) => owner.activity(), "", useTick(INTERVAL_MS));
  return (
    <>
      <Heading title="Activity" about="Who is connected just now, and the memory in use." />
      <Loaded answer={answer}>{(now) => <Body now={now} />}</Loaded>
    </>
  );
}
