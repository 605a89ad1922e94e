/** What this site measured in each round of each job. */

import { useState } from "preact/hooks";
import type { Curve, Round } from "../../src/owner.ts";
import { Chart } from "../chart.tsx";
import { rounded, whole } from "../format.ts";
import { useAnswer } from "../hooks.ts";
import { Empty, Heading, Loaded, Meter, More, Status, Table, When } from "../parts.tsx";
import { Text } from "../text.tsx";

const PAGE = 10;

const figure = (value: number | null) => (value === null ? "not finite" : rounded(value));

function Rounds({ job }: { job: Curve }) {
  const [listed, setListed] = useState(false);
  const measures: [string, Exclude<keyof Round, "round">][] = [
    ["Size of the update", "change"],
    ["Seconds", "seconds"],
  ];
  if (job.epsilon === null) measures.unshift(["Loss on your rows", "loss"]);
  const cells = measures.map(([title, name]) => [title, (point: Round) => figure(point[name])] as const);
  return (
    <>
      <div class="line progress">
        <Meter part={job.rounds_used} whole={job.rounds} label="Rounds that have run" />
        <small>
          {whole(job.rounds_used)} of {whole(job.rounds)} rounds
        </small>
      </div>
      <div class="charts">
        {measures.map(([title, name]) => (
          <Chart title={title} rounds={job.rounds} points={job.points.map((point) => [point.round, point[name]])} />
        ))}
      </div>
      {job.epsilon !== null && <small>Under differential privacy no loss is computed, even for you.</small>}
      <details onToggle={(event) => setListed(event.currentTarget.open)}>
        <summary>The numbers</summary>
        {listed && (
          <Table
            label="Rounds"
            rows={job.points}
            keyOf={(point) => point.round}
            columns={{ Round: (point) => point.round, ...Object.fromEntries(cells) }}
          />
        )}
      </details>
    </>
  );
}

function Scores({ points: [scores] }: Curve) {
  return scores ? (
    <dl class="figures">
      <div>
        <dt>Loss on your rows</dt>
        <dd>{figure(scores.loss)}</dd>
      </div>
      {scores.accuracy !== null && (
        <div>
          <dt>Accuracy</dt>
          <dd>{(100 * scores.accuracy).toFixed(1)}%</dd>
        </div>
      )}
    </dl>
  ) : null;
}

function Job({ job }: { job: Curve }) {
  return (
    <article class="card">
      <header>
        <div class="line">
          <h2>
            <a href={`#/requests/${job.id}`}>
              {job.trains ? "Training" : "Evaluation"} on <Text of={job.dataset} />
            </a>
          </h2>
          <span class="badges">
            {job.secure && <span class="badge">secure aggregation</span>}
            {job.epsilon !== null && <span class="badge">epsilon {rounded(job.epsilon)}</span>}
            <Status of={job.status} />
          </span>
        </div>
        <small>
          <Text of={job.user} /> · <When at={job.filed} /> · <Text of={job.reason} />
        </small>
      </header>
      {job.trains ? <Rounds job={job} /> : <Scores {...job} />}
    </article>
  );
}

export function Training() {
  const [limit, setLimit] = useState(PAGE);
  const answer = useAnswer((owner) => owner.curves(limit), String(limit));
  return (
    <>
      <Heading title="Training" about="Each round of each job on your private data, as this site measured it." />
      <Loaded answer={answer}>
        {(jobs) =>
          jobs.length ? (
            <>
              {jobs.map((job) => (
                <Job key={job.id} job={job} />
              ))}
              <More when={jobs.length >= limit} onClick={() => setLimit(2 * limit)} />
            </>
          ) : (
            <Empty icon="training" title="No job has run a round">
              Once you approve a training job, its curves are drawn here round by round.
            </Empty>
          )
        }
      </Loaded>
    </>
  );
}
