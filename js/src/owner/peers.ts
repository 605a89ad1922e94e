/** The nodes that this one may dial. */

import type { Ask } from "./ask.ts";

export const peersCalls = (ask: Ask) => ({
  peers(): Promise<{ name: string; address: string; identity: string }[]> {
    return ask(211);
  },
});
