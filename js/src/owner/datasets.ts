/** The node's datasets. */

import { SyftError } from "../errors.ts";
import type { Ask } from "./ask.ts";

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
  schema: Record<string, { type: string; gaps: boolean; levels: (string | number)[]; rare: boolean }>;
  classes: string[];
  tags: string[];
  /** These four are null without a budget. */
  epsilon: number | null;
  epsilon_left: number | null;
  delta: number | null;
  delta_left: number | null;
  paused: boolean;
  /** It came from a back-up, and is not served until `confirmDataset`. */
  unconfirmed: boolean;
  require: string[];
}

/** The flags of `syftnode data add`, which docs/datasets.md describes. */
export interface ReadOptions {
  target?: string[];
  id?: string;
  no_id?: boolean;
  skip_missing_id?: boolean;
  drop?: string[];
  number?: string[];
  category?: string[];
  text?: string[];
  /** COLUMN, or COLUMN=FORMAT. */
  date?: string[];
  missing?: string[];
  replace?: string[];
  unit?: string[];
  decimal?: string;
  names?: string[];
  header?: number | string;
  /** Such as "2,301-303". */
  skip_rows?: string;
  encoding?: string;
  separator?: string;
  sheet?: string;
  /** For an SQLite file. */
  query?: string;
  /** Of a file of arrays, the one that is the data. */
  image?: string;
  size?: number | string;
}

export interface Charge {
  /** These six are null for a charge that was stored without its request. */
  request: string | null;
  user: string | null;
  filed: string | null;
  kind: string | null;
  reason: string | null;
  /** Of a query or an analysis, in words. */
  what: string | null;
  /** Of all its rounds, if it has any. */
  epsilon: number;
  rounds: number;
  rounds_charged: number;
  /** Whether budget is set aside for its other rounds. */
  reserving: boolean;
}

/** A change names the dataset as it was shown. It fails if the version or the policy has changed since. */
export interface Seen {
  name: string;
  stamp: string;
}

export interface HostedInFull extends Hosted, Seen {
  targets: string[];
  min_cell: number;
  /** A column by which people seem to have several rows. There is no budget until that is settled. */
  repeating: string | null;
  /** How it was read. */
  options: ReadOptions;
  /** The other datasets that are charged together with it. */
  sharing: string[];
  /** `charges` has the newest 200. */
  spending: { count: number; charges: Charge[] };
  /** Those that a new version would make stale. */
  open_requests: { id: string; user: string; kind: string; reason: string }[];
}

/** What is left out stays as it is. */
export interface PolicyChanges {
  epsilon?: number;
  delta?: number;
  /** Null lets every invited user see it. */
  users?: string[] | null;
  require?: string[];
  lift?: string[];
  fresh_budget?: boolean;
  unpause?: boolean;
  no_id?: boolean;
}

export interface Reading {
  /** All of them: those of a dataset that it replaces are not added. */
  options?: ReadOptions;
  min_cell?: number | null;
  public?: boolean;
  /** The dataset whose next version this is. */
  replaces?: Seen | undefined;
}

export interface NewDataset {
  name: string;
  description?: string | null;
  tags?: string[];
  users?: string[] | null;
  epsilon?: number;
  delta?: number;
  require?: string[];
  /** Rules that it is not to take over from datasets with its name or its rows. */
  lift?: string[];
}

export interface UploadPreview {
  /** Why the file is refused. They name options as flags, such as --encoding. */
  problems: { text: string; column: string | null }[];
  /** The file's columns, if the reader got that far. */
  names: string[];
  /** Null if there are problems. */
  read: {
    rows: number;
    people: number | null;
    targets: string[];
    repeating: string | null;
    facts: Record<string, string>;
    columns: { name: string; type: string; gaps: number; values: string; seen: string; withheld: boolean }[];
    also_seen: string;
    warnings: string[];
    /** From the dataset that it replaces. It is empty if the rows are the same. */
    changes: string[] | null;
  } | null;
}

export interface UploadOptions {
  onProgress?: (sent: number) => void;
  signal?: AbortSignal;
}

const PIECE_BYTES = 512 * 1024;
const PIECES_AHEAD = 6;

const asJson = (value: object) =>
  JSON.stringify(value, (_, item: unknown) => {
    if (typeof item === "number" && !Number.isFinite(item)) throw new SyftError("a setting's number must be finite");
    return typeof item === "string" ? item.toWellFormed() : item;
  });

const readingAsJson = ({ replaces, ...rest }: Reading) =>
  asJson({ ...rest, replaces: replaces && [replaces.name, replaces.stamp] });

async function sendPieces(ask: Ask, upload: string, file: Blob, { onProgress, signal }: UploadOptions) {
  const ahead: Promise<unknown>[] = [];
  let sent = 0;
  for (let offset = 0; offset < file.size; offset += PIECE_BYTES) {
    const piece = new Uint8Array(await file.slice(offset, offset + PIECE_BYTES).arrayBuffer());
    signal?.throwIfAborted();
    const stored = ask(301, upload, offset, piece).then(() => {
      sent += piece.length;
      onProgress?.(sent);
    });
    stored.catch(() => undefined); // It is awaited in its turn.
    if (ahead.push(stored) >= PIECES_AHEAD) await ahead.shift();
  }
  await Promise.all(ahead);
  signal?.throwIfAborted();
}

export const datasetsCalls = (ask: Ask) => ({
  datasets(): Promise<Hosted[]> {
    return ask(207);
  },

  dataset(name: string): Promise<HostedInFull> {
    return ask(305, name);
  },

  /** Gives sentences on what now holds. */
  setPolicy({ name, stamp }: Seen, changes: PolicyChanges): Promise<string[]> {
    return ask(306, name, stamp, asJson(changes));
  },

  removeDataset({ name, stamp }: Seen): Promise<null> {
    return ask(307, name, stamp);
  },

  /** Serves a dataset that came from a back-up. */
  confirmDataset({ name, stamp }: Seen): Promise<null> {
    return ask(308, name, stamp);
  },

  /** Sends a file, and gives the upload's id. The node keeps it until it is hosted or dropped, or this connection ends. */
  async upload(file: File, options: UploadOptions = {}): Promise<string> {
    const upload = await ask<string>(300, file.name, file.size);
    try {
      await sendPieces(ask, upload, file, options);
    } catch (error) {
      await ask(302, upload).catch(() => undefined);
      throw error;
    }
    return upload;
  },

  dropUpload(upload: string): Promise<null> {
    return ask(302, upload);
  },

  /** An earlier preview of this upload that is still under way fails. */
  previewUpload(upload: string, reading: Reading = {}): Promise<UploadPreview> {
    return ask(303, upload, readingAsJson(reading));
  },

  /** Give `dataset` unless the reading replaces one. Gives sentences on what is now hosted. */
  hostUpload(upload: string, reading: Reading, dataset?: NewDataset): Promise<string[]> {
    return ask(304, upload, readingAsJson(reading), dataset ? asJson(dataset) : null);
  },
});
