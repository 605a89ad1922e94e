/** The node's datasets. */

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

export const datasetsCalls = (ask: Ask) => ({
  datasets(): Promise<Hosted[]> {
    return ask(207);
  },
});
