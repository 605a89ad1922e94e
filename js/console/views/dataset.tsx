/** One dataset: who sees it, what was spent of its budget, and its columns as its users know them. */

import { useState } from "preact/hooks";
import type { Charge, HostedInFull } from "../../src/owner.ts";
import { useFilters } from "../address.ts";
import { counted, whole } from "../format.ts";
import { useAnswer, useLive } from "../hooks.ts";
import { Loaded, More, Notice, Table, When } from "../parts.tsx";
import { Text } from "../text.tsx";
import { Badges, Budget, Facts, PAUSED, UNCONFIRMED } from "./dataset_card.tsx";
import { type Change, ChangeDialog, policyInWords } from "./dataset_dialogs.tsx";
import { Back, Upload } from "./upload.tsx";

const COLUMNS_AT_ONCE = 100;

function Purpose({ charge }: { charge: Charge }) {
  const { what, reason, request, rounds, rounds_charged: charged } = charge;
  if (request === null || charge.kind === null) return <>Not recorded</>;
  const kind = charge.kind.charAt(0).toUpperCase() + charge.kind.slice(1);
  if (charge.kind === "query") return <Text of={what || "A noised query"} />;
  return (
    <>
      <a href={`#/requests/${request}`}>
        <Text of={what || `${kind}${reason ? `: ${reason}` : ""}`} />
      </a>
      {rounds > 0 && (
        <small class="below">
          {whole(charged)} of {counted(rounds, "round")} spent
          {charge.reserving && charged < rounds && ", and the rest reserved"}
        </small>
      )}
    </>
  );
}

function Spending({ dataset }: { dataset: HostedInFull }) {
  const { count, charges } = dataset.spending;
  if (!count) return null;
  return (
    <>
      <h2>What was spent</h2>
      <Table
        label="What was spent"
        rows={charges}
        keyOf={(_, at) => at}
        columns={{
          When: ({ filed }) => filed && <When at={filed} />,
          User: ({ user }) => <Text of={user ?? ""} />,
          "On what": (charge) => <Purpose charge={charge} />,
          Epsilon: ({ epsilon, rounds }) => `${epsilon}${rounds ? " for all its rounds" : ""}`,
        }}
      />
      {count > charges.length && (
        <small>
          These are the newest {whole(charges.length)} of {whole(count)}. <a href="#/releases">Releases</a> has them
          all.
        </small>
      )}
      {charges.some((charge) => charge.rounds) && (
        <small>
          Training jobs are counted together, so what they take from the budget is not the sum of their epsilons.
        </small>
      )}
    </>
  );
}

function Columns({ dataset }: { dataset: HostedInFull }) {
  const [limit, setLimit] = useState(COLUMNS_AT_ONCE);
  const columns = Object.entries(dataset.schema);
  return (
    <>
      <h2>What users know of its columns</h2>
      <Table
        label="Columns"
        rows={columns.slice(0, limit)}
        keyOf={([name]) => name}
        columns={{
          Column: ([name]) => (
            <>
              <strong>
                <Text of={name} />
              </strong>{" "}
              {dataset.targets.includes(name) && <span class="badge tag">target</span>}
            </>
          ),
          Type: ([, { type, gaps }]) => (gaps ? `${type}, with gaps` : type),
          Levels: ([, { levels, rare }]) => (
            <Text of={[...levels, ...(rare ? ["(rare ones are hidden)"] : [])].join(", ")} />
          ),
        }}
      />
      <More when={columns.length > limit} onClick={() => setLimit(limit * 4)} />
    </>
  );
}

function Details({ dataset, onUpdate }: { dataset: HostedInFull; onUpdate: () => void }) {
  const { owner, online } = useLive();
  const [asking, setAsking] = useState<{ to: Change; dataset: HostedInFull }>();
  const offer = (to: Change, title: string, style = "") =>
    owner.isOwner && (
      <button type="button" class={style} disabled={!online} onClick={() => setAsking({ to, dataset })}>
        {title}
      </button>
    );
  const { "Visible to": users, Requires: rules } = policyInWords(dataset);
  const facts = {
    Rows: whole(dataset.rows),
    People: dataset.people ? whole(dataset.people) : "",
    Version: whole(dataset.version),
    Tags: dataset.tags.join(", "),
    "Visible to": users,
    Requires: rules,
    "Smallest group": dataset.public ? "" : counted(dataset.min_cell, "person").replace("persons", "people"),
  };
  return (
    <>
      <header class="heading">
        <div>
          <h1>
            <Text of={dataset.name} />
          </h1>
          <p>
            <Text of={dataset.description} />
          </p>
        </div>
        {owner.isOwner && (
          <div class="actions">
            {!dataset.unconfirmed && (
              <button type="button" onClick={onUpdate}>
                Upload a new version
              </button>
            )}
            {offer("remove", "Remove")}
          </div>
        )}
      </header>
      {dataset.unconfirmed && (
        <Notice tone="warn">
          {UNCONFIRMED} {offer("confirm", "Confirm them", "link")}
        </Notice>
      )}
      {dataset.paused && (
        <Notice tone="warn">
          {PAUSED} {offer("resume", "Resume it", "link")}
        </Notice>
      )}
      <div class="cards halves">
        <section class="card">
          <Badges dataset={dataset} />
          <Facts of={facts} />
          <div class="offers">
            {offer("users", "Change users")}
            {!dataset.public && offer("rules", "Change rules")}
          </div>
        </section>
        <section class="card">
          <div class="options">
            <Budget dataset={dataset} />
          </div>
          {dataset.epsilon !== null && dataset.sharing.length > 0 && (
            <small>
              It has rows in common with <Text of={dataset.sharing.join(", ")} />, so each is charged for all.
            </small>
          )}
          <div class="offers">
            {!dataset.public && offer("budget", dataset.epsilon === null ? "Set a budget" : "Change the budget")}
          </div>
        </section>
      </div>
      <Spending dataset={dataset} />
      <Columns dataset={dataset} />
      {asking && <ChangeDialog {...asking} onClose={() => setAsking(undefined)} />}
    </>
  );
}

export function DatasetPage({ name }: { name: string }) {
  const { owner } = useLive();
  const [filters, setFilters] = useFilters();
  const answer = useAnswer((node) => node.dataset(name), name);
  if (answer.value && owner.isOwner && filters.has("update")) return <Upload replaces={answer.value} />;
  return (
    <>
      <Back to="#/datasets" title="All datasets" />
      <Loaded answer={answer}>
        {(dataset) =>
          answer.error === undefined && <Details dataset={dataset} onUpdate={() => setFilters({ update: "yes" })} />
        }
      </Loaded>
    </>
  );
}
