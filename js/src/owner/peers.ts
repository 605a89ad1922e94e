/** The nodes that this one may dial. */

import type { Ask } from "./ask.ts";

export const peersCalls = (ask: Ask) => ({
  peers(): Promise<{ name: string; address: string; identity: string }[]> {
    return ask(211);
  },

  /** `link` is the other node's invitation. Gives the peer's name, which by default is that node's own. */
  addPeer(link: string, name?: string): Promise<string> {
    return ask(309, link, name ?? null);
  },

  removePeer(name: string): Promise<null> {
    return ask(310, name);
  },
});
