import { useState } from "preact/hooks";
import type { AuditEntry } from "../../src/owner.ts";
import { whole } from "../format.ts";
import { useAnswer } from "../hooks.ts";
import { Empty, Heading, Loaded, Notice, Problem, Table, When } from "../parts.tsx";
import { Text } from "../text.tsx";

const PAGE = 50;

function shown(value: unknown): string {
  if (Array.isArray(value)) return value.map(shown).join(", ") || "none";
  return typeof value === "string" ? value : value === null ? "none" : JSON.stringify(value);
}

function Details({ details }: AuditEntry) {
  return (
    <div class="details">
      {Object.entries(details).map(([name, value]) => (
        <span>
          <small>
            <Text of={name} />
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
      The chain is intact up to entry {whole(value.number)}, whose hash is <code>{value.hash}</code>. Note it somewhere
      else.
    </Notice>
  ) : null;
}

export function Audit() {
  const [words, setWords] = useState("");
  const [pages, setPages] = useState<number[]>([]); // the last entry of each page before this one
  const before = pages.at(-1) ?? null;
  const answer = useAnswer((owner) => owner.searchAudit(words, before, PAGE + 1), `${before} ${words}`);
  const search = (text: string) => {
    setWords(text);
    setPages([]);
  };
  return (
    <>
      <Heading title="Audit log" about="Every decision and release, newest first.">
        <input
          type="search"
          aria-label="Search the log"
          placeholder="Search the log"
          maxLength={200}
          value={words}
          onInput={(event) => search(event.currentTarget.value)}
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
                  Who: (entry) => <Text of={entry.actor} />,
                  Action: (entry) => (
                    <strong>
                      <Text of={entry.action} />
                    </strong>
                  ),
                  Details: (entry) => <Details {...entry} />,
                }}
              />
              {(pages.length > 0 || entries.length > PAGE) && (
                <div class="actions">
                  <button type="button" disabled={!pages.length} onClick={() => setPages(pages.slice(0, -1))}>
                    Newer
                  </button>
                  <button
                    type="button"
                    disabled={entries.length <= PAGE}
                    onClick={() => setPages([...new Set([...pages, entries[PAGE - 1]?.number ?? 0])])}
                  >
                    Older
                  </button>
                </div>
              )}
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
