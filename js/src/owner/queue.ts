/** Lists of requests and of jobs. */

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
  kind: "result" | "training" | "evaluation" | "shared" | "study" | "amendment" | "analysis";
  reason: string;
  /** A study's title, which its amendments have too, or an analysis' sentence. Otherwise it is empty. */
  title: string;
  /** The id of the study that it is in, or amends. */
  study: string | null;
  /** Whether it is pending because an analysis is held, or a study is paused. */
  is_held: boolean;
}

/** Its reason and title are cut at 200 characters. */
export interface Filed extends Described {
  datasets: string[];
  warnings: number;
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

export interface Curve extends Filing {
  reason: string;
  dataset: string;
  trains: boolean;
  secure: boolean;
  epsilon: number | null;
  rounds: number;
  rounds_used: number;
  points: Round[];
}

export const queueCalls = (ask: Ask) => ({
  /**
   * The newest with one of these statuses, or with any if there are none. Given a study, only its analyses and
   * amendments, with the held ones first.
   */
  requests(statuses: readonly string[] = [], limit = 100, study: string | null = null): Promise<Filed[]> {
    return ask(202, [...statuses], limit, study);
  },

  /** The open ones first, and then the newest. */
  studies(limit = 100): Promise<Filed[]> {
    return ask(217, limit);
  },

  /** The newest jobs that have run a round. */
  curves(limit = 10): Promise<Curve[]> {
    return ask(213, limit);
  },
});
