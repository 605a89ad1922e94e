import { useAnswer, useLive } from "../hooks.ts";
import { Empty, Heading, Loaded, Table } from "../parts.tsx";
import { Text } from "../text.tsx";

const code = (text: string) => (
  <code>
    <Text of={text} />
  </code>
);

export function Peers() {
  const { owner } = useLive();
  const answer = useAnswer((node) => node.peers());
  return (
    <>
      <Heading title="Peers" about="The only other nodes that this one dials." />
      <Loaded answer={answer}>
        {(peers) =>
          peers.length ? (
            <Table
              label="Peers"
              rows={peers}
              keyOf={(peer) => peer.name}
              columns={{
                Name: (peer) => (
                  <strong>
                    <Text of={peer.name} />
                  </strong>
                ),
                Address: (peer) => code(peer.address),
                Identity: (peer) => code(peer.identity),
              }}
            />
          ) : (
            <Empty icon="peers" title="No peers yet">
              Ask another node's owner to invite you, and run <code>syftnode peer add LINK</code>.
            </Empty>
          )
        }
      </Loaded>
      <section class="card">
        <header>
          <h2>This node's key</h2>
          <small>Other owners compare it with the key that a training job gives for this site.</small>
        </header>
        {code(owner.identity)}
      </section>
    </>
  );
}
