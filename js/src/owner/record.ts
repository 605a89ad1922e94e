/** The record of releases, and the audit log. */

import type { Ask } from "./ask.ts";

export interface AuditEntry {
  number: number;
  time: string;
  actor: string;
  action: string;
  details: Record<string, unknown>;
  hash: string;
  /** The action, as a steward reads it. */
  words: string;
}

export interface Release {
  number: number;
  /** ISO 8601, with the offset of `zone`. */
  time: string;
  zone: string;
  user: string;
  /** Several are joined with commas. It is empty for an object that a user published. */
  dataset: string;
  /** Null unless there is one dataset, whose version is known. */
  version: number | null;
  versions: Record<string, number | null>;
  kind:
    "result" | "repeat" | "query" | "analysis" | "round" | "evaluation" | "opening" | "download" | "mock" | "published";
  what: string;
  /** Of all its steps. */
  bytes: number | null;
  steps: number;
  last_step: string;
  round: number | null;
  /** The person whose word it rests on, or "budget". */
  decided_by: string;
  allowed: string;
  study: string | null;
  study_title: string | null;
  request: string | null;
  reason: string | null;
}

/** Names are whole ones, in any letter case. Days are such as "2027-01-31", in `zone`, which is UTC by default. */
export type ReleaseFilters = Partial<Record<"user" | "dataset" | "study" | "since" | "until" | "zone", string>>;

export interface ReleaseList {
  releases: Release[];
  /** How many match in all. */
  count: number;
  /** When something may have left that the record does not have. */
  gaps: string[];
  /** What the filters can name. */
  users: string[];
  datasets: string[];
  studies: { id: string; title: string }[];
}

const fieldsOf = ({ user, dataset, study, since, until, zone }: ReleaseFilters) =>
  [user, dataset, study, since, until, zone].map((field) => field ?? null);

export const recordCalls = (ask: Ask) => ({
  /** The newest that match, of those numbered below `before`. Rejects if the node has never known a name. */
  releases(filters: ReleaseFilters = {}, before: number | null = null, limit = 100): Promise<ReleaseList> {
    return ask(221, ...fieldsOf(filters), before, limit);
  },

  /** All that match, as a signed file in UTF-8, with a name for it. Make one at a time. */
  async exportReleases(form: "csv" | "report", filters: ReleaseFilters = {}): Promise<{ name: string; file: Blob }> {
    const { id, name, bytes } = await ask<{ id: string; name: string; bytes: number }>(222, ...fieldsOf(filters), form);
    const pieces: Blob[] = [];
    for (let offset = 0; offset < bytes; offset += pieces.at(-1)?.size ?? bytes) {
      pieces.push(new Blob([await ask<Uint8Array<ArrayBuffer>>(223, id, offset)]));
    }
    return { name, file: new Blob(pieces, { type: form === "csv" ? "text/csv" : "text/html" }) };
  },

  /** The newest entries, of those numbered below `before`, that hold all the words. */
  searchAudit(words = "", before: number | null = null, limit = 100): Promise<AuditEntry[]> {
    return ask(214, words, before, limit);
  },

  /** The log's last entry. Rejects if the chain is broken, or the record of releases disagrees with it. */
  checkAudit(): Promise<{ number: number; hash: string }> {
    return ask(215);
  },
});
