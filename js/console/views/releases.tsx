/** What has left the node. */

import type { ComponentChildren } from "preact";
import type { Release, ReleaseFilters, ReleaseList } from "../../src/owner.ts";
import { useFilters } from "../address.ts";
import { bytes, counted, whole } from "../format.ts";
import { useAction, useAnswer, useLive } from "../hooks.ts";
import { Empty, Heading, Loading, Notice, Problem, Table } from "../parts.tsx";
import { printable, Text } from "../text.tsx";
import { PAGE, usePages } from "./pages.tsx";

const NARROWING = ["user", "dataset", "study", "since", "until"] as const;
const OWN_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;
// The node has put the time in the chosen zone, so it is shown as it stands.
const DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeZone: "UTC" });

type Change = (changes: Record<string, string>) => void;

interface ChoiceProps {
  label: string;
  value: string;
  /** Each option's value and text. */
  options: [string, string][];
  onChange: (value: string) => void;
}

/** A value from the address that is no option is listed too, so that the control never hides a filter. */
function Choice({ label, value, options, onChange }: ChoiceProps) {
  const all = options.some(([each]) => each === value) ? options : [...options, [value, value] as const];
  return (
    <label>
      {label}
      <select aria-label={label} value={value} onChange={(event) => onChange(event.currentTarget.value)}>
        {all.map(([each, text]) => (
          <option key={each} value={each}>
            {printable(text).slice(0, 100)}
          </option>
        ))}
      </select>
    </label>
  );
}

function Filters({ filters, known, change }: { filters: ReleaseFilters; known?: ReleaseList; change: Change }) {
  const named = (names: string[] = []) => names.map((name): [string, string] => [name, name]);
  const choice = (name: keyof ReleaseFilters, label: string, options: [string, string][]) => (
    <Choice label={label} value={filters[name] ?? ""} options={options} onChange={(to) => change({ [name]: to })} />
  );
  const day = (name: "since" | "until", label: string) => (
    <label>
      {label}
      <input
        type="date"
        max="8999-12-31"
        value={filters[name] ?? ""}
        onInput={(event) => change({ [name]: event.currentTarget.value })}
      />
    </label>
  );
  const titles = known?.studies.map(({ title }) => title) ?? [];
  const studies = (known?.studies ?? []).map(({ id, title }): [string, string] => [
    id,
    titles.indexOf(title) === titles.lastIndexOf(title) ? title : `${id}: ${title}`,
  ]);
  return (
    <div class="card record-filters" role="search" aria-label="Filter the releases">
      {choice("user", "User", [["", "All users"], ...named(known?.users)])}
      {choice("dataset", "Dataset", [["", "All datasets"], ...named(known?.datasets)])}
      {choice("study", "Study", [["", "Any, or none"], ...studies])}
      {day("since", "First day")}
      {day("until", "Last day")}
      {choice("zone", "Time zone", named([...new Set([OWN_ZONE, "UTC"])]))}
    </div>
  );
}

function save(name: string, file: Blob) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function Exports({ filters, count }: { filters: ReleaseFilters; count: number }) {
  const { online, announce } = useLive();
  const action = useAction();
  const offer = (form: "csv" | "report", text: string) => (
    <button
      type="button"
      disabled={!online}
      aria-busy={action.busy}
      onClick={() =>
        action.run(async (owner) => {
          const { name, file } = await owner.exportReleases(form, filters);
          // Without a byte order mark, Excel misreads letters that are not English.
          save(name, form === "csv" ? new Blob(["\ufeff", file], { type: file.type }) : file);
          announce(`Exported ${name}. Keep it as it is, since any change breaks its signature.`);
        })
      }
    >
      {text}
    </button>
  );
  return (
    <>
      <div class="record-summary">
        <p role="status">
          <strong>{counted(count, "release")}</strong>{" "}
          <small>
            {action.busy ? "Checking and signing the export…" : "An export has all that match, and is signed."}
          </small>
        </p>
        <div class="actions">
          {offer("csv", "Export CSV")}
          {offer("report", "Export report")}
        </div>
      </div>
      <Problem text={action.error} />
    </>
  );
}

function RequestLink({ id, text }: { id: string; text: string }) {
  return (
    <a href={`#/requests/${encodeURIComponent(id)}`}>
      <Text of={text} />
    </a>
  );
}

function What({ kind, what, reason, request }: Release) {
  return (
    <>
      <Text of={what} />
      {request && kind !== "query" && (
        <small>
          <RequestLink id={request} text={`Request ${request}`} />
          {reason && (
            <>
              : <Text of={reason.length > 200 ? `${reason.slice(0, 200)}…` : reason} />
            </>
          )}
        </small>
      )}
    </>
  );
}

const COLUMNS: Record<string, (release: Release) => ComponentChildren> = {
  Time: ({ time }) => (
    <time dateTime={time} title={time}>
      {DAY.format(new Date(time.slice(0, 10)))} <small>{time.slice(11, 19)}</small>
    </time>
  ),
  User: ({ user }) => <Text of={user} />,
  Dataset: ({ versions }) =>
    Object.keys(versions).length
      ? Object.entries(versions).map(([name, version]) => (
          <div>
            <Text of={name} /> <small>version {version ?? "unknown"}</small>
          </div>
        ))
      : "none",
  "What left": (release) => <What {...release} />,
  Size: (release) => (
    <>
      {bytes(release.bytes)} {release.steps > 1 && <small>in {whole(release.steps)} steps</small>}
    </>
  ),
  "Who allowed it": ({ allowed, study, study_title }) => (
    <>
      <Text of={allowed} />
      {study && (
        <small>
          Study: <RequestLink id={study} text={study_title ?? study} />
        </small>
      )}
    </>
  ),
};

export function Releases() {
  const [address, change] = useFilters();
  const filters: ReleaseFilters = { zone: address.get("zone") ?? OWN_ZONE };
  for (const name of NARROWING) filters[name] = address.get(name) ?? undefined;
  const subject = JSON.stringify(filters);
  const { before, pager } = usePages(subject);
  const { value, error, retry } = useAnswer(
    async (owner) => ({ ...(await owner.releases(filters, before, PAGE + 1)), subject }),
    `${before} ${subject}`,
  );
  // The last answer may be for other filters, and must not be read as the answer for these.
  const list = error === undefined && value?.subject === subject ? value : undefined;
  const isNarrowed = NARROWING.some((name) => filters[name] !== undefined);
  return (
    <>
      <Heading title="Releases" about="All that has left this node, for whom, and who allowed it.">
        {isNarrowed && (
          <button type="button" onClick={() => change(Object.fromEntries(NARROWING.map((name) => [name, ""])))}>
            Clear filters
          </button>
        )}
      </Heading>
      <Filters filters={filters} known={value} change={change} />
      <Problem text={error} retry={retry} />
      {!list && error === undefined && <Loading />}
      {list && (
        <div class="record">
          <Exports filters={filters} count={list.count} />
          {list.gaps.map((gap) => (
            <Notice tone="warn">
              <Text of={gap} />
            </Notice>
          ))}
          {list.releases.length ? (
            <Table
              label="Releases"
              rows={list.releases.slice(0, PAGE)}
              keyOf={(each) => each.number}
              columns={COLUMNS}
            />
          ) : (
            <Empty icon="releases" title={isNarrowed ? "No release matches" : "Nothing has left this node"}>
              {isNarrowed
                ? "The record has nothing for these filters. An export says so, with the node's signature."
                : "Each result, query, analysis, training round and public download is listed here as it leaves."}
            </Empty>
          )}
          {pager(list.releases)}
        </div>
      )}
    </>
  );
}
