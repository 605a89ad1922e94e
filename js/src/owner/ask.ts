import type { Tree } from "../wire/tree.ts";

/** Sends the question with that code, and gives its answer as plain data. */
export type Ask = <T>(code: number, ...fields: Tree[]) => Promise<T>;
