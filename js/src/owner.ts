/** A node as its owner sees it: what the console shows and does. docs/protocol.md describes each answer. */

import { Connection, type ConnectionOptions } from "./connection.ts";
import { parseLink } from "./dial.ts";
import type { SyftError } from "./errors.ts";
import { raw } from "./wire/fields.ts";
import type { Tree } from "./wire/tree.ts";
import { plain } from "./wire/values.ts";

export interface Summary {
  version: string;
  /** How many have each status. */
  requests: Record<string, number>;
  /** How many studies are pending, active or paused. */
  studies: number;
}

interface Filing {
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

export interface RequestSummary extends Described {
  /** Of the program and the sections. An approval names it. */
  digest: string;
  /** Why it was held or paused, unless that has been allowed since. The section WARNING has these too. */
  held: string[];
  study_title: string | null;
  /** Null unless it is a study or an amendment. */
  scope: Scope | null;
  /** What `syftnode requests show` prints, by title. */
  sections: [title: string, lines: string[]][];
  program: string[];
  abridged: boolean;
  /** False once the requester has withdrawn it. */
  has_program: boolean;
  has_preview: boolean;
}

export interface Printed {
  text: string;
  /** False if it was cut at 2 MiB. */
  whole: boolean;
}

export interface Hosted {
  name: string;
  description: string;
  public: boolean;
  mock: boolean;
  version: number;
  rows: number;
  /** Null unless the owner has named the column that tells them apart. */
  people: number | null;
  /** Who alone can see it, or null for every invited user. */
  users: string[] | null;
  shape: number[];
  /** Those of the tensor `data`. */
  columns: string[];
  /** Every column, labels and dates too, by name. */
  schema: Record<string, { type: string }>;
  classes: string[];
  tags: string[];
  /** These four are null without a budget. */
  epsilon: number | null;
  epsilon_left: number | null;
  delta: number | null;
  delta_left: number | null;
  paused: boolean;
  require: string[];
}

/** Times are in seconds since 1970. Memory is in bytes, or null where the node's system does not tell. */
export interface Activity {
  time: number;
  started: number;
  connections: { user: string; address: string; codec: string; since: number; on_lease: boolean }[];
  memory: number | null;
  quota: number;
  workers: { user: string; memory: number | null }[];
  /** By HTTP status. */
  refusals: Record<string, number>;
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

export interface AuditEntry {
  number: number;
  time: string;
  actor: string;
  action: string;
  details: Record<string, unknown>;
  hash: string;
}

export class Owner {
  readonly #connection: Connection;

  constructor(connection: Connection) {
    this.#connection = connection;
  }

  get node(): string {
    return this.#connection.welcome.node;
  }

  get identity(): string {
    return this.#connection.welcome.identity;
  }

  /** Settles once the connection is over: with the reason, or with null after `close()`. */
  get closed(): Promise<SyftError | null> {
    return this.#connection.closed;
  }

  close(): void {
    this.#connection.close();
  }

  summary(): Promise<Summary> {
    return this.#ask(200);
  }

  /** The state's revision, as soon as it is not `seen`, or after 15 seconds. */
  awaitChange(seen: number | null): Promise<number> {
    return this.#ask(201, seen);
  }

  /**
   * The newest with one of these statuses, or with any if there are none. Given a study, only its analyses and
   * amendments, with the held ones first.
   */
  requests(statuses: readonly string[] = [], limit = 100, study: string | null = null): Promise<Filed[]> {
    return this.#ask(202, [...statuses], limit, study);
  }

  /** The open ones first, and then the newest. */
  studies(limit = 100): Promise<Filed[]> {
    return this.#ask(217, limit);
  }

  request(id: string): Promise<RequestSummary> {
    return this.#ask(203, id);
  }

  /** Runs the request on the private data, for the owner alone. */
  preview(id: string): Promise<Printed> {
    return this.#ask(204, id);
  }

  /** The request's program, unabridged. */
  program(id: string): Promise<Printed> {
    return this.#ask(216, id);
  }

  /** `digest` is that of the summary that was read. It rejects if the request has changed since. */
  approve(id: string, digest: string): Promise<null> {
    return this.#ask(205, id, digest);
  }

  deny(id: string, note: string | null = null): Promise<null> {
    return this.#ask(206, id, note);
  }

  /** Takes something away from an open study or amendment. */
  narrow(id: string, narrowing: Narrowing): Promise<null> {
    const { members = [], datasets = [], columns = [], analyses = [], until = null, min_cell = null } = narrowing;
    const names = [members, datasets, columns, analyses].map((own) => own.map((name) => name.toWellFormed()));
    return this.#ask(218, id, ...names, until, min_cell);
  }

  datasets(): Promise<Hosted[]> {
    return this.#ask(207);
  }

  users(): Promise<{ name: string; invited: string }[]> {
    return this.#ask(208);
  }

  /** The user's link, which replaces any that they had. */
  invite(name: string): Promise<string> {
    return this.#ask(209, name);
  }

  revoke(name: string): Promise<null> {
    return this.#ask(210, name);
  }

  peers(): Promise<{ name: string; address: string; identity: string }[]> {
    return this.#ask(211);
  }

  activity(): Promise<Activity> {
    return this.#ask(212);
  }

  /** The newest jobs that have run a round. */
  curves(limit = 10): Promise<Curve[]> {
    return this.#ask(213, limit);
  }

  /** The newest entries, of those numbered below `before`, that hold all the words. */
  searchAudit(words = "", before: number | null = null, limit = 100): Promise<AuditEntry[]> {
    return this.#ask(214, words, before, limit);
  }

  /** The log's last entry. Rejects if the chain is broken. */
  checkAudit(): Promise<{ number: number; hash: string }> {
    return this.#ask(215);
  }

  async #ask<T>(code: number, ...fields: Tree[]): Promise<T> {
    const whole = fields.map((field) => (typeof field === "string" ? field.toWellFormed() : field));
    return plain(await this.#connection.call(raw(code, ...whole))) as T;
  }
}

/** `link` is the owner's. No other opens this endpoint, and in a browser only the node's own pages may. */
export async function connectOwner(link: string, options: Pick<ConnectionOptions, "codec" | "timeout"> = {}) {
  const path = parseLink(link).pathname.replace(/\/?$/, "/owner");
  return new Owner(await Connection.open(link, { ...options, path, batches: false }));
}
