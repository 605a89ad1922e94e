/** The record of releases, and the audit log. */

import type { Ask } from "./ask.ts";

export interface AuditEntry {
  number: number;
  time: string;
  actor: string;
  action: string;
  details: Record<string, unknown>;
  hash: string;
}

export const recordCalls = (ask: Ask) => ({
  /** The newest entries, of those numbered below `before`, that hold all the words. */
  searchAudit(words = "", before: number | null = null, limit = 100): Promise<AuditEntry[]> {
    return ask(214, words, before, limit);
  },

  /** The log's last entry. Rejects if the chain is broken. */
  checkAudit(): Promise<{ number: number; hash: string }> {
    return ask(215);
  },
});
