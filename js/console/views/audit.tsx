/** The audit log. */

import type { AuditEntry } from "../../src/owner.ts";
import { useFilters } from "../address.ts";
import { whole } from "../format.ts";
import { useAnswer } from "../hooks.ts";
import { Empty, Heading, Loaded, Notice, Problem, Table, When } from "../parts.tsx";
import { Text } from "../text.tsx";
import { PAGE, usePages } from "./pages.tsx";

const ACTORS = new Map([
  ["owner", "The owner"],
  ["node", "The node"],
]);
const LABELS: Record<string, string> = {
  on: "for",
  require: "requires",
  min_cell: "smallest group",
  taken: "back-up of",
  until: "last day",
};
/** They are there for checking, and `syftnode audit` prints them. */
const UNLISTED = ["seal", "has_unlogged"];

function shown(value: unknown): string {
  if (Array.isArray(value)) return value.map(shown).join(", ") || "none";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (value === null) return "none";
  if (typeof value !== "object") return typeof value === "string" ? value : JSON.stringify(value);
  return Object.entries(value)
    .map(([name, item]) => `${name} (${shown(item)})`)
    .join(", ");
}

function Details({ details }: AuditEntry) {
  const listed = Object.entries(details).filter(
    ([name, value]) => !UNLISTED.includes(name) && value !== null && value !== "",
  );
  return (
    <div class="details">
      {listed.map(([name, value]) => (
        <span>
          <small>
            <Text of={LABELS[name] ?? name.replaceAll("_", " ")} />
          </small>{" "}
          {name === "request" && typeof value === "string" && /^\w+$/.test(value) ? (
            <a href={`#/requests/${value}`}>{value}</a>
          ) : name === "program" && typeof value === "string" && /^\w{64}$/.test(value) ? (
            <code title={value}>{value.slice(0, 12)}…</code>
          ) : (
            <Text of={shown(value)} />
          )}
        </span>
      ))}
    </div>
  );
}

/** Checking reads the whole log, so it is done when the view opens and not at every change. */
function Chain() {
  const { value, error, retry } = useAnswer((owner) => owner.checkAudit(), "", 0);
  if (error !== undefined) return <Problem text={error} retry={retry} />;
  return value?.number ? (
    <Notice tone="good">
      The chain is intact: each entry agrees with the one before it, and the record of releases agrees with the log.
      Entry {whole(value.number)} has the hash <code>{value.hash}</code>. Note it somewhere else, so that you can show
      later that the log was not rewritten.
    </Notice>
  ) : null;
}

export function Audit() {
  const [filters, change] = useFilters();
  const words = filters.get("q") ?? "";
  const { before, pager } = usePages(words);
  const answer = useAnswer((owner) => owner.searchAudit(words, before, PAGE + 1), `${before} ${words}`);
  return (
    <>
      <Heading title="Audit log" about="Who did what on this node, newest first.">
        <input
          type="search"
          aria-label="Search the log"
          placeholder="Search the log"
          maxLength={200}
          value={words}
          onInput={(event) => change({ q: event.currentTarget.value })}
        />
      </Heading>
      <Chain />
      <Loaded answer={answer}>
        {(entries) =>
          entries.length ? (
            <div class="audit">
              <Table
                label="Audit log"
                rows={entries.slice(0, PAGE)}
                keyOf={(entry) => entry.number}
                columns={{
                  Entry: (entry) => whole(entry.number),
                  Time: (entry) => <When at={entry.time} exact />,
                  Who: (entry) => <Text of={ACTORS.get(entry.actor) ?? entry.actor} />,
                  Action: (entry) => (
                    <strong>
                      <Text of={entry.words} />
                    </strong>
                  ),
                  Details: (entry) => <Details {...entry} />,
                }}
              />
              {pager(entries)}
            </div>
          ) : (
            <Empty icon="audit" title={words.trim() ? "No entry matches" : "The log is empty"}>
              {words.trim() ? "An entry must hold every word." : "Whatever is added, asked or decided is written here."}
            </Empty>
          )
        }
      </Loaded>
    </>
  );
}
