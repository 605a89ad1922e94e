/** The rows of the queue. While somebody is working in the list, each row stays where it is. */

import { useRef, useState } from "preact/hooks";
import type { Filed, Owner } from "../../../src/owner.ts";
import { useAnswer } from "../../hooks.ts";
import type { Query } from "./filters.tsx";

const IDS_IN_A_FRAME = 500;

/** These requests as they are now, in the order given. */
export async function reread(owner: Owner, rows: Filed[]): Promise<Filed[]> {
  const now = new Map<string, Filed>();
  for (let at = 0; at < rows.length; at += IDS_IN_A_FRAME) {
    const ids = rows.slice(at, at + IDS_IN_A_FRAME).map(({ id }) => id);
    for (const row of await owner.requests([], ids.length, null, { ids })) now.set(row.id, row);
  }
  return rows.map((row) => now.get(row.id) ?? row);
}

const without = (rows: Filed[], others: Filed[]) => {
  const ids = new Set(others.map(({ id }) => id));
  return rows.filter(({ id }) => !ids.has(id));
};

/** The shown rows, brought up to date, and after them the matching rows that belong below them all. */
function inPlace(shown: Filed[], matching: Filed[], departed: Filed[]): Filed[] {
  const now = new Map([...departed, ...matching].map((row) => [row.id, row]));
  const ids = new Set(shown.map(({ id }) => id));
  const last = matching.findLastIndex(({ id }) => ids.has(id));
  const oldest = shown.at(-1)?.filed ?? "";
  const below = last < 0 ? matching.filter(({ filed }) => filed < oldest) : matching.slice(last + 1);
  return [...shown.map((row) => now.get(row.id) ?? row), ...below];
}

/** The matching rows, and among them the one that is being read, so that it still has a next and a previous. */
function withChosen(matching: Filed[], shown: Filed[], chosen: string): Filed[] {
  const stale = new Set(without(shown, matching));
  const kept = shown.filter((row) => row.id === chosen || !stale.has(row));
  const at = kept.findIndex(({ id }) => id === chosen);
  const row = kept[at];
  if (!row || !stale.has(row)) return matching;
  const next = matching.findIndex(({ id }) => id === kept[at + 1]?.id);
  return matching.toSpliced(next < 0 ? matching.length : next, 0, row);
}

/** `isInUse` says whether rows must stay where they are just now. */
export function useRows({ tab, search, limit, key }: Query, chosen: string, isInUse: () => boolean) {
  const shown = useRef({ key, rows: [] as Filed[], answer: undefined as unknown, chosen });
  const [, redraw] = useState({});
  const answer = useAnswer(async (owner) => {
    const matching = await tab.ask(owner, limit, search);
    const departed = await reread(owner, shown.current.key === key ? without(shown.current.rows, matching) : []);
    return { key, limit, matching, departed };
  }, `${key} ${limit}`);

  // The last list stays in view until the answer for other filters has come.
  const { matching = [], departed = [], key: answered = key, limit: asked = limit } = answer.value ?? {};
  const last = shown.current;
  if (answer.value !== last.answer || chosen !== last.chosen) {
    const before = answered === last.key ? last.rows : [];
    const steady = inPlace(before, matching, departed);
    // Once every row is decided, nobody is reaching for one, and what arrives takes their place.
    const isWorkedOff = matching.length > 0 && without(matching, before).length === matching.length;
    const rows = before.length && !isWorkedOff && isInUse() ? steady : withChosen(matching, steady, chosen);
    shown.current = { key: answered, rows, answer: answer.value, chosen };
  }

  const { rows } = shown.current;
  const hasMore = matching.length >= asked;
  // With more to come, a row after the last match may only have been pushed off the end.
  const end = hasMore ? rows.findIndex(({ id }) => id === matching.at(-1)?.id) + 1 : rows.length;
  return {
    answer,
    rows,
    /** The query that the rows are for. */
    key: answered,
    hasMore,
    matches: matching.length,
    /** How many match, and are not shown yet. */
    arrived: without(matching, rows).length,
    /** The ids of the rows that no longer match. */
    left: new Set(without(rows.slice(0, end), matching).map(({ id }) => id)),
    update: () => {
      shown.current.rows = withChosen(matching, rows, chosen);
      redraw({});
    },
  };
}

export type Rows = ReturnType<typeof useRows>;
