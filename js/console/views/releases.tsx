/** What has left the node. */

import { Heading } from "../parts.tsx";

export function Releases() {
  return <Heading title="Releases" about="All that has left this node, for whom, and who allowed it." />;
}
