/** Lists of requests and of jobs, and decisions on several requests at once. */

import type { Ask } from "./ask.ts";

export interface Filing {
  id: string;
  status: string;
  user: string;
  /** In ISO 8601. */
  filed: string;
}

/** What both a list and a summary say of a request. */
export interface Described extends Filing {
  kind: "result" | "training" | "evaluation" | "boosting" | "shared" | "study" | "amendment" | "analysis";
  reason: string;
  /** A study's title, which its amendments have too, or what an analysis or boosting computes. Otherwise it is empty. */
  title: string;
  /** The id of the study that it is in, or amends. */
  study: string | null;
  /** Whether it is pending because it is held, or is a study that is paused. */
  is_held: boolean;
}

/** Its reason and title are cut at 200 characters. */
export interface Filed extends Described {
  datasets: string[];
  /** As many as its summary has. */
  warnings: number;
  /** Of the gravest of them. */
  gravity: "grave" | "serious" | "note" | null;
}

/** A request must match every part that is given. */
export interface Search {
  /** Each must be somewhere in its user, reason, title, datasets or id, in any letter case. Up to 200 characters. */
  words?: string | null;
  user?: string | null;
  dataset?: string | null;
  kind?: string | null;
  held?: boolean | null;
}

/** A measure is null if it does not apply, or was not finite. */
export interface Round {
  round: number;
  seconds: number;
  loss: number | null;
  accuracy: number | null;
  /** The Euclidean norm of the site's update. */
  change: number | null;
}

export interface Curve extends Described {
  dataset: string;
  trains: boolean;
  secure: boolean;
  epsilon: number | null;
  rounds: number;
  rounds_used: number;
  /** How many times something that it computed has left the node. */
  releases: number;
  /** Boosting has none. */
  points: Round[];
}

const fieldsOf = ({ words = null, user = null, dataset = null, kind = null, held = null }: Search) => [
  words,
  user,
  dataset,
  kind,
  held,
];

export const queueCalls = (ask: Ask) => ({
  /**
   * The newest with one of these statuses, or with any if there are none. Given a study, only its analyses and
   * amendments, with the held ones first. Given `ids`, only those.
   */
  requests(
    statuses: readonly string[] = [],
    limit = 100,
    study: string | null = null,
    search: Search & { ids?: readonly string[] } = {},
  ): Promise<Filed[]> {
    return ask(202, [...statuses], limit, study, ...fieldsOf(search), [...(search.ids ?? [])]);
  },

  /** The open ones first, and then the newest. */
  studies(limit = 100, search: Search = {}): Promise<Filed[]> {
    return ask(217, limit, ...fieldsOf(search));
  },

  /** Training, evaluation and boosting jobs, from when they are allowed: those under way, and then the newest. */
  curves(limit = 10): Promise<Curve[]> {
    return ask(213, limit);
  },

  /**
   * Approves all of up to 100, or none. Each has the digest of the summary that was read. It rejects if one has changed
   * since, is held, or has a grave warning.
   */
  approveMany(requests: readonly { id: string; digest: string }[]): Promise<null> {
    const pairs = requests.map(({ id, digest }) => [id, digest]);
    return ask(219, pairs);
  },

  /** Denies all of up to 100, or none. It rejects if one is no longer pending, or is a paused study. */
  denyMany(ids: readonly string[], note: string | null = null): Promise<null> {
    return ask(220, [...ids], note);
  },
});
