/** What this site measured in each round of each job. */

import { useState } from "preact/hooks";
import type { Curve, Round } from "../../src/owner.ts";
import { Chart } from "../chart.tsx";
import { counted, rounded, whole } from "../format.ts";
import { useAnswer, useLive } from "../hooks.ts";
import { Confirm, Empty, Heading, Loaded, Meter, More, Table, When } from "../parts.tsx";
import { Text } from "../text.tsx";
import { KINDS, Purpose, Standing } from "./filed.tsx";
import { Note, noteIn } from "./note.tsx";

const PAGE = 10;
const MOST_JOBS = 100;
const OPEN = ["active", "abandoned", "pending"];

const figure = (value: number | null) => (value === null ? "not finite" : rounded(value));

function Curves({ job }: { job: Curve }) {
  const [listed, setListed] = useState(false);
  const measures: [string, Exclude<keyof Round, "round">][] = [
    ["Size of the update", "change"],
    ["Seconds", "seconds"],
  ];
  if (job.epsilon === null) measures.unshift(["Loss on your rows", "loss"]);
  const cells = measures.map(([title, name]) => [title, (point: Round) => figure(point[name])] as const);
  return (
    <>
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

function Name({ job }: { job: Curve }) {
  return (
    <>
      {KINDS[job.kind]} on <Text of={job.dataset} />
    </>
  );
}

function Progress({ job }: { job: Curve }) {
  if (job.kind === "boosting") return <small>{counted(job.releases, "step")} answered</small>;
  return job.trains ? (
    <>
      <Meter part={job.rounds_used} whole={job.rounds} label="Rounds that have begun" />
      <small>
        {whole(job.rounds_used)} of {counted(job.rounds, "round")}
      </small>
    </>
  ) : null;
}

function Measured({ job }: { job: Curve }) {
  if (job.points.length) return job.trains ? <Curves job={job} /> : <Scores {...job} />;
  if (job.is_held) return <p class="soft">It is held for your decision. Open it to read why.</p>;
  if (!job.rounds_used) {
    return <p class="soft">{job.status === "active" ? "It is allowed, and has not begun yet." : "It has not run."}</p>;
  }
  if (job.kind === "boosting") return <p class="soft">The sites grow the trees together, so there is no curve here.</p>;
  return <p class="soft">Nothing has been measured{job.status === "active" && " yet"}.</p>;
}

function Stopping({ job, onClose }: { job: Curve; onClose: () => void }) {
  return (
    <Confirm
      title={
        <>
          Stop this job from <Text of={job.user} />?
        </>
      }
      verb="Stop"
      danger
      act={(owner, form) => owner.deny(job.id, noteIn(form))}
      done={`Job ${job.id} is stopped.`}
      onClose={onClose}
    >
      <p>
        <strong>
          <Name job={job} />: <Purpose request={job} />
        </strong>
        <br />
        <small>
          <When at={job.filed} /> · <code>{job.id}</code>
        </small>
      </p>
      <p>It runs no further here, and cannot be resumed. What it has released already cannot be taken back.</p>
      <Note />
    </Confirm>
  );
}

function Job({ job, onStop }: { job: Curve; onStop: () => void }) {
  const { online } = useLive();
  const isOpen = OPEN.includes(job.status);
  return (
    <article class="card">
      <header>
        <div class="line">
          <h2>
            <a href={`#/requests/${job.id}`}>
              <Name job={job} />
            </a>
          </h2>
          <span class="badges">
            {job.secure && <span class="badge">secure aggregation</span>}
            {job.epsilon !== null && <span class="badge">epsilon {rounded(job.epsilon)}</span>}
            <Standing request={job} />
          </span>
        </div>
        <small>
          <Text of={job.user} /> · <When at={job.filed} /> · <Purpose request={job} />
        </small>
      </header>
      {(job.trains || isOpen) && (
        <div class="line progress">
          <Progress job={job} />
          {isOpen && (
            <button type="button" disabled={!online} onClick={onStop}>
              Stop
            </button>
          )}
        </div>
      )}
      <Measured job={job} />
    </article>
  );
}

export function Training() {
  const [limit, setLimit] = useState(PAGE);
  const [stopping, setStopping] = useState<Curve>();
  const answer = useAnswer((owner) => owner.curves(limit), String(limit));
  return (
    <>
      <Heading title="Training" about="Each round of each job on your private data, as this site measured it." />
      <Loaded answer={answer}>
        {(jobs) =>
          jobs.length ? (
            <>
              {jobs.map((job) => (
                <Job key={job.id} job={job} onStop={() => setStopping(job)} />
              ))}
              <More when={jobs.length >= limit && limit < MOST_JOBS} onClick={() => setLimit(2 * limit)} />
            </>
          ) : (
            <Empty icon="training" title="No job has been allowed to train">
              Once you approve a training job, it appears here, and its curves are drawn round by round.
            </Empty>
          )
        }
      </Loaded>
      {stopping && <Stopping job={stopping} onClose={() => setStopping(undefined)} />}
    </>
  );
}
