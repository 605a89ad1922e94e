/** Who may connect. */

import type { Ask } from "./ask.ts";

export const usersCalls = (ask: Ask) => ({
  users(): Promise<{ name: string; invited: string }[]> {
    return ask(208);
  },

  /** The user's link, which replaces any that they had. */
  invite(name: string): Promise<string> {
    return ask(209, name);
  },

  revoke(name: string): Promise<null> {
    return ask(210, name);
  },
});
