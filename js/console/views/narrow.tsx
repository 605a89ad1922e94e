/** Taking something away from a study or an amendment, as `syftnode requests narrow` does. */

import { useState } from "preact/hooks";
import type { Narrowing, RequestSummary, Scope } from "../../src/owner.ts";
import { Confirm } from "../parts.tsx";
import { Text } from "../text.tsx";
import { Named } from "./told.tsx";

const FEW = 3; // More boxes than this can be unticked together.
const LARGEST_GROUP = 10_000; // that a member's client takes for min_cell

interface TicksProps {
  title: string;
  choices: [name: string, label: string][];
  dropped: readonly string[];
  onChange: (dropped: string[]) => void;
}

function Ticks({ title, choices, dropped, onChange }: TicksProps) {
  if (!choices.length) return null;
  const unticked = new Set(dropped);
  const toggle = (name: string) =>
    onChange(unticked.has(name) ? dropped.filter((each) => each !== name) : [...dropped, name]);
  return (
    <fieldset class="ticks">
      <legend>{title}</legend>
      {choices.length > FEW && (
        <button type="button" class="link" onClick={() => onChange(unticked.size ? [] : choices.map(([name]) => name))}>
          {unticked.size ? "Tick all" : "Untick all"}
        </button>
      )}
      <div>
        {choices.map(([name, label]) => (
          <label key={name}>
            <input type="checkbox" checked={!unticked.has(name)} onChange={() => toggle(name)} />
            <Text of={label} />
          </label>
        ))}
      </div>
    </fieldset>
  );
}

interface NarrowProps {
  request: RequestSummary;
  scope: Scope;
  onClose: () => void;
}

export function Narrow({ request, scope: latest, onClose }: NarrowProps) {
  const { id, kind } = request;
  const [scope] = useState(latest); // The boxes stay as they were when it opened.
  const [dropped, setDropped] = useState<Narrowing>({});
  const ticks = (title: string, part: "members" | "datasets" | "columns" | "analyses") => (
    <Ticks
      title={title}
      choices={scope[part].map((each) => (typeof each === "string" ? [each, each] : each))}
      dropped={dropped[part] ?? []}
      onChange={(names) => setDropped((last) => ({ ...last, [part]: names }))}
    />
  );
  const narrowing = (form: FormData): Narrowing => {
    const changed = (name: "until" | "min_cell") => {
      const value = form.get(name) as string | null;
      return value === String(scope[name]) ? null : value;
    };
    const smallest = changed("min_cell");
    return { ...dropped, until: changed("until"), min_cell: smallest === null ? null : Number(smallest) };
  };
  return (
    <Confirm
      title={
        <>
          Narrow this {kind} from <Text of={request.user} />
        </>
      }
      verb="Narrow"
      act={(owner, form) => owner.narrow(id, narrowing(form))}
      done={`The ${kind} is narrowed.`}
      onClose={onClose}
    >
      <Named request={request} />
      <p>Untick what you do not allow. It takes effect at once, and only a new amendment can bring it back.</p>
      {ticks("Members", "members")}
      {ticks("Datasets", "datasets")}
      {ticks(scope.datasets.length > 1 ? "Columns, in every dataset that has them" : "Columns", "columns")}
      {ticks("Analyses", "analyses")}
      <div class="pair">
        {scope.until !== null && (
          <label>
            Last day, in UTC
            <input
              type="date"
              name="until"
              defaultValue={scope.until}
              min={new Date().toISOString().slice(0, 10)}
              max={scope.until}
              required
            />
          </label>
        )}
        {scope.min_cell !== null && (
          <label>
            Smallest group, in people
            <input
              type="number"
              name="min_cell"
              defaultValue={scope.min_cell}
              min={scope.min_cell}
              max={LARGEST_GROUP}
              required
            />
          </label>
        )}
      </div>
    </Confirm>
  );
}
