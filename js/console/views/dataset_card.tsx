/** A dataset at a glance. */

import type { Hosted } from "../../src/owner.ts";
import { whole } from "../format.ts";
import { Meter, Notice } from "../parts.tsx";
import { Text } from "../text.tsx";
import { RULES } from "./policy_fields.tsx";

export const PAUSED = "A job on its budget failed, so every job needs your approval until the budget is resumed.";
export const UNCONFIRMED = "It came from a back-up, and is not served until its rules are confirmed.";

const NAMES_SHOWN = 6;
const LOW = 0.2; // of a budget

function some(names: string[]): string {
  const more = names.length - NAMES_SHOWN;
  return names.slice(0, NAMES_SHOWN).join(", ") + (more > 0 ? ` and ${whole(more)} more` : "");
}

/** To six significant digits, and never more than there is. */
export function roundedDown(left: number): string {
  return String(Number(left.toExponential().replace(/(\.\d{5})\d+/, "$1")));
}

export const addressOf = (name: string) => `#/datasets/${encodeURIComponent(name)}`;

export function Budget({ dataset }: { dataset: Hosted }) {
  const { epsilon, epsilon_left: left, delta } = dataset;
  if (dataset.public) return <small>Every user can read all of it.</small>;
  if (epsilon === null || left === null)
    return <small>No privacy budget: every release needs your approval, by itself or in a study.</small>;
  return (
    <>
      <div class="line">
        <strong>Privacy budget</strong>
        <span>
          epsilon {roundedDown(left)} of {epsilon} left
        </span>
      </div>
      <Meter part={left} whole={epsilon} label="Epsilon left" low={left < LOW * epsilon} />
      <small>delta {delta}, for all releases together</small>
    </>
  );
}

export function DatasetCard({ dataset }: { dataset: Hosted }) {
  const isTable = dataset.columns.length > 0; // Its shape would count only the columns that are numbers.
  const facts = {
    Rows: isTable ? whole(dataset.rows) : "",
    Shape: isTable ? "" : dataset.shape.map(whole).join(" × "),
    People: dataset.people ? whole(dataset.people) : "",
    Version: dataset.version > 1 ? whole(dataset.version) : "",
    "Visible to": dataset.users && some(["you", ...dataset.users]),
    Columns: some([...new Set([...Object.keys(dataset.schema), ...dataset.columns])]),
    Classes: some(dataset.classes),
    Requires: dataset.require.map((rule) => RULES[rule]?.name ?? rule).join(" and "),
  };
  return (
    <article class="card dataset">
      <header>
        <div class="line">
          <h2>
            <a href={addressOf(dataset.name)}>
              <Text of={dataset.name} />
            </a>
          </h2>
          <Badges dataset={dataset} />
        </div>
        {dataset.description && (
          <p>
            <Text of={dataset.description} />
          </p>
        )}
      </header>
      {dataset.tags.length > 0 && (
        <div class="badges">
          {dataset.tags.map((tag) => (
            <span class="badge tag">
              <Text of={tag} />
            </span>
          ))}
        </div>
      )}
      <Facts of={facts} />
      {dataset.unconfirmed && <Notice tone="warn">{UNCONFIRMED}</Notice>}
      {dataset.paused && <Notice tone="warn">{PAUSED}</Notice>}
      <footer>
        <Budget dataset={dataset} />
      </footer>
    </article>
  );
}

export function Badges({ dataset }: { dataset: Hosted }) {
  return (
    <span class="badges">
      {dataset.mock && <span class="badge">has a mock</span>}
      <span class={dataset.public ? "badge warn" : "badge good"}>{dataset.public ? "public" : "private"}</span>
    </span>
  );
}

/** Those that are empty are left out. */
export function Facts({ of }: { of: Record<string, string | null> }) {
  return (
    <dl class="facts">
      {Object.entries(of).map(
        ([title, text]) =>
          text && (
            <div>
              <dt>{title}</dt>
              <dd>
                <Text of={text} />
              </dd>
            </div>
          ),
      )}
    </dl>
  );
}
