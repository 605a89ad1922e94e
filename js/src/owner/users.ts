/** Who may connect. */

import type { Ask } from "./ask.ts";

/** A steward decides on requests, and can file none. A user is a scientist or another node. */
export type Role = "user" | "steward";

export interface Person {
  name: string;
  invited: string;
  role: Role;
}

export interface InviteOptions {
  /** If it is left out, they keep their role, and a new person is a user. Nobody's role changes while they are invited. */
  steward?: boolean;
  /** Give a steward's link as the console's address. */
  forBrowser?: boolean;
  /** If false, somebody who is invited already is refused, and keeps their link. */
  replace?: boolean;
}

export const usersCalls = (ask: Ask) => ({
  users(): Promise<Person[]> {
    return ask(208);
  },

  /** The person's link, which replaces any that they had. */
  invite(name: string, options?: InviteOptions): Promise<string> {
    if (!options) return ask(209, name);
    return ask(209, name, options.steward ?? null, options.forBrowser ?? false, options.replace ?? true);
  },

  revoke(name: string): Promise<null> {
    return ask(210, name);
  },
});
