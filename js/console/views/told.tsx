/** What the node says of a request, as its page and its dialogs both draw it. */

import type { Caution, RequestSummary } from "../../src/owner/review.ts";
import { Icon } from "../icons.tsx";
import { When } from "../parts.tsx";
import { Text } from "../text.tsx";
import { addressOf, KINDS } from "./filed.tsx";

export type Sections = RequestSummary["sections"];

/** The sections that have a place of their own. Any other goes in a list of facts. */
const PLACED = ["Request", "From", "Reason", "WARNING", "Judge", "Failure", "In study"];
const TITLES: Record<string, string> = {
  People: "Which people",
  Columns: "Which columns",
  Leaves: "What leaves",
  Protection: "What protects it",
  Outside: "Outside its study",
  "So far": "Allowed so far",
};
const GRAVITIES: Record<Caution["gravity"], { tone: string; word: string; meaning: string }> = {
  grave: { tone: "bad", word: "Grave", meaning: "single people's values would leave" },
  serious: { tone: "warn", word: "Serious", meaning: "single people's values could leave" },
  note: { tone: "remark", word: "Note", meaning: "worth knowing" },
};
const MOMENT = /(\d{4}-\d\d-\d\dT[\d:.]+Z)/;
const SAID_CHARACTERS = 200;

export const section = (request: RequestSummary, title: string) =>
  request.sections.find(([name]) => name === title)?.[1] ?? [];

export const plainFacts = ({ sections, details }: RequestSummary): Sections =>
  sections.filter(([title]) => !PLACED.includes(title) && !details.includes(title));

/** A line of the node's own, with its times in the reader's zone. */
function Timed({ line }: { line: string }) {
  return <>{line.split(MOMENT).map((part, at) => (at % 2 ? <When at={part} /> : <Text of={part} />))}</>;
}

export function Facts({ sections }: { sections: Sections }) {
  return (
    <dl class="facts told">
      {sections.map(([title, lines]) => (
        <div>
          <dt>{TITLES[title] ?? title}</dt>
          {lines.map((line) => (
            <dd class={title === "Sites" && line.includes(": UNVERIFIED key ") ? "unverified" : undefined}>
              {title === "History" ? <Timed line={line} /> : <Text of={line} />}
            </dd>
          ))}
        </div>
      ))}
    </dl>
  );
}

/** Who asks, for which data, and under what title or reason. */
export function Named({
  request: { kind, user, datasets, title, reason, study_title, id },
}: {
  request: RequestSummary;
}) {
  const said = [...new Set([kind === "amendment" ? study_title : title, reason])].filter((each) => each);
  const cut = (text: string) =>
    text.length > SAID_CHARACTERS ? `${text.slice(0, SAID_CHARACTERS).toWellFormed()}…` : text;
  return (
    <div class="named">
      {(said.length ? said : ["No reason given"]).map((text, at) => (
        <p class={at ? undefined : "title"}>
          <Text of={cut(text ?? "")} />
        </p>
      ))}
      <small>
        {KINDS[kind]} from <Text of={user} />
        {datasets.length > 0 && " on "}
        <Text of={datasets.join(", ")} /> · <code>{id}</code>
      </small>
    </div>
  );
}

function Box({ tone, title, lines }: { tone: string; title: string; lines: string[] }) {
  return (
    <div class={`notice ${tone}`}>
      <Icon name={tone === "remark" ? "info" : "warning"} />
      <div class="caution">
        <h3>{title}</h3>
        {lines.map((line) => (
          <p>
            <Text of={line} />
          </p>
        ))}
      </div>
    </div>
  );
}

export function Hold({ title, request: { kind, held, why_held } }: { title: string; request: RequestSummary }) {
  return (
    <div class="hold">
      <Box tone={kind === "study" ? "warn" : "bad"} title={title} lines={why_held ? [why_held, ...held] : held} />
    </div>
  );
}

/** The gravest first. Those of a hold are shown apart. */
export function Warnings({ request: { cautions, held } }: { request: RequestSummary }) {
  const others = cautions.filter(({ text }) => !held.some((reason) => text.endsWith(reason)));
  return (
    <>
      {Object.entries(GRAVITIES).map(([gravity, { tone, word, meaning }]) => {
        const lines = others.filter((each) => each.gravity === gravity).map(({ text }) => text);
        return lines.length > 0 && <Box tone={tone} title={`${word}: ${meaning}`} lines={lines} />;
      })}
    </>
  );
}

/** `linked` is false in a dialog, which a link would leave. */
export function Similar({ request, linked }: { request: RequestSummary; linked?: boolean }) {
  const { matches, remarks } = request.similar;
  if (!matches.length) return null;
  const isSame = matches.every(({ identical }) => identical);
  return (
    <div class={isSame || request.status !== "pending" ? "notice remark" : "notice warn"}>
      <Icon name="info" />
      <div class="caution similar">
        <h3>{isSame ? "This was asked before" : "Other requests are nearly the same"}</h3>
        {matches.map(({ id, lines: [verdict = "", outcome = "", ...differences] }) => {
          const at = verdict.indexOf(id);
          return (
            <div>
              <p>
                {verdict.slice(0, at)}
                {linked ? <a href={addressOf(id)}>{id}</a> : id}
                <Text of={verdict.slice(at + id.length)} /> <Timed line={outcome} />
              </p>
              {differences.length > 0 && (
                <ul>
                  {differences.map((line) => (
                    <li>
                      <Text of={line} />
                    </li>
                  ))}
                </ul>
              )}
            </div>
          );
        })}
        {remarks.map((remark) => (
          <p>{remark}</p>
        ))}
      </div>
    </div>
  );
}
