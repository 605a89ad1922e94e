/** One request, and the decisions on it. */

import type { Ask } from "./ask.ts";
import type { Described } from "./queue.ts";

/** What a study allows, or what an amendment would add. Only an amendment has a null. */
export interface Scope {
  members: string[];
  datasets: string[];
  /** Of all those datasets. */
  columns: string[];
  analyses: [name: string, title: string][];
  /** The last day in UTC, such as 2027-06-30. */
  until: string | null;
  min_cell: number | null;
}

/** The names to take away from a scope, an earlier last day, and a larger smallest group. */
export interface Narrowing {
  members?: readonly string[];
  datasets?: readonly string[];
  columns?: readonly string[];
  analyses?: readonly string[];
  until?: string | null;
  min_cell?: number | null;
}

/** A warning. It is grave if single people's values would leave, and serious if they could. */
export interface Caution {
  gravity: "grave" | "serious" | "note";
  text: string;
  /** The name of the output that it is about. */
  output: string | null;
}

/** Other requests that are the same as one, or differ from it only in their numbers. */
export interface Similar {
  /** Each one's lines say how the two compare, what became of it, and then which numbers differ. */
  matches: { id: string; identical: boolean; lines: string[] }[];
  remarks: string[];
}

export interface RequestSummary extends Described {
  /** Of the program and the sections. An approval names it. */
  digest: string;
  /** Why it was held or paused, unless that has been allowed since. The section WARNING has these too. */
  held: string[];
  study_title: string | null;
  /** Null unless it is a study or an amendment. */
  scope: Scope | null;
  /** What `syftnode requests show` prints, by title, but for `why_held` and `similar`. */
  sections: [title: string, lines: string[]][];
  program: string[];
  abridged: boolean;
  /** False once the requester has withdrawn it. */
  has_program: boolean;
  has_preview: boolean;
  datasets: string[];
  /** The titles of the sections that are technical. */
  details: string[];
  /** The gravest first. */
  cautions: Caution[];
  /** What it means that it is held or paused, while it is. */
  why_held: string | null;
  similar: Similar;
  /** Why it cannot be approved together with others, as in "is held". */
  why_alone: string | null;
}

export interface Printed {
  text: string;
  /** False if it was cut at 2 MiB. */
  whole: boolean;
}

export const reviewCalls = (ask: Ask) => ({
  request(id: string): Promise<RequestSummary> {
    return ask(203, id);
  },

  /** Runs the request on the private data, for the owner alone. */
  preview(id: string): Promise<Printed> {
    return ask(204, id);
  },

  /** The request's program, unabridged. */
  program(id: string): Promise<Printed> {
    return ask(216, id);
  },

  /** `digest` is that of the summary that was read. It rejects if the request has changed since. */
  approve(id: string, digest: string): Promise<null> {
    return ask(205, id, digest);
  },

  deny(id: string, note: string | null = null): Promise<null> {
    return ask(206, id, note);
  },

  /** Takes something away from an open study or amendment. */
  narrow(id: string, narrowing: Narrowing): Promise<null> {
    const { members = [], datasets = [], columns = [], analyses = [], until = null, min_cell = null } = narrowing;
    const names = [members, datasets, columns, analyses].map((own) => own.map((name) => name.toWellFormed()));
    return ask(218, id, ...names, until, min_cell);
  },
});
