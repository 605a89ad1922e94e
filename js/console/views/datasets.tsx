import type { Hosted } from "../../src/owner.ts";
import { rounded, whole } from "../format.ts";
import { useAnswer } from "../hooks.ts";
import { Empty, Heading, Loaded, Meter, Notice } from "../parts.tsx";
import { Text } from "../text.tsx";

const NAMES_SHOWN = 6;
const LOW = 0.2; // of a budget
const REQUIREMENTS: Record<string, string> = {
  dp: "differential privacy",
  secure: "secure aggregation",
  "two-thirds": "secure aggregation over more than two thirds of the sites",
};

function some(names: string[]): string {
  const more = names.length - NAMES_SHOWN;
  return names.slice(0, NAMES_SHOWN).join(", ") + (more > 0 ? ` and ${whole(more)} more` : "");
}

function Budget({ dataset }: { dataset: Hosted }) {
  const { epsilon, epsilon_left: left, delta } = dataset;
  if (dataset.public) return <small>Every user can read all of it.</small>;
  if (epsilon === null || left === null)
    return <small>No privacy budget: every release needs your approval, by itself or in a study.</small>;
  return (
    <>
      <div class="line">
        <strong>Privacy budget</strong>
        <span>
          epsilon {rounded(left)} of {rounded(epsilon)} left
        </span>
      </div>
      <Meter part={left} whole={epsilon} label="Epsilon left" low={left < LOW * epsilon} />
      <small>delta {rounded(delta ?? 0)}, for all releases together</small>
    </>
  );
}

function Dataset({ dataset }: { dataset: Hosted }) {
  const isTable = dataset.columns.length > 0; // Its shape would count only the columns that are numbers.
  const facts = {
    Rows: isTable ? whole(dataset.rows) : "",
    Shape: isTable ? "" : dataset.shape.map(whole).join(" × "),
    People: dataset.people ? whole(dataset.people) : "",
    Version: dataset.version > 1 ? whole(dataset.version) : "",
    "Visible to": dataset.users && some(["you", ...dataset.users]),
    Columns: some([...new Set([...Object.keys(dataset.schema), ...dataset.columns])]),
    Classes: some(dataset.classes),
    Requires: dataset.require.map((rule) => REQUIREMENTS[rule] ?? rule).join(" and "),
  };
  return (
    <article class="card dataset">
      <header>
        <div class="line">
          <h2>
            <Text of={dataset.name} />
          </h2>
          <span class="badges">
            {dataset.mock && <span class="badge">has a mock</span>}
            <span class={dataset.public ? "badge warn" : "badge good"}>{dataset.public ? "public" : "private"}</span>
          </span>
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
      <dl class="facts">
        {Object.entries(facts).map(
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
      {dataset.paused && (
        <Notice tone="warn">
          A job on its budget failed, so all jobs now need your approval. Read that job, and then run{" "}
          <code>syftnode data set</code> to go on.
        </Notice>
      )}
      <footer>
        <Budget dataset={dataset} />
      </footer>
    </article>
  );
}

export function Datasets() {
  const answer = useAnswer((owner) => owner.datasets());
  return (
    <>
      <Heading title="Datasets" about="What this node hosts, and how much of each privacy budget is left." />
      <Loaded answer={answer}>
        {(datasets) =>
          datasets.length ? (
            <div class="cards">
              {datasets.map((dataset) => (
                <Dataset key={dataset.name} dataset={dataset} />
              ))}
            </div>
          ) : (
            <Empty icon="datasets" title="No datasets yet">
              Host one with <code>syftnode data add NAME FILE</code>. It is private unless you say otherwise.
            </Empty>
          )
        }
      </Loaded>
    </>
  );
}
