import { useState } from "preact/hooks";
import { useAnswer, useLive } from "../hooks.ts";
import { Confirm, Empty, Heading, Loaded, Table } from "../parts.tsx";
import { Text } from "../text.tsx";
import { textIn } from "./policy_fields.tsx";

const code = (text: string) => (
  <code>
    <Text of={text} />
  </code>
);

function AddPeer({ onClose }: { onClose: () => void }) {
  return (
    <Confirm
      title="Add a peer"
      verb="Add"
      act={(owner, form) => owner.addPeer(textIn(form, "link"), textIn(form, "name") || undefined)}
      done="The peer is added."
      onClose={onClose}
    >
      <p>
        Ask the other node's owner to invite you, and paste the link that they send. This node then connects to theirs,
        and trusts its key from then on.
      </p>
      <label>
        Their link
        <input name="link" type="password" autocomplete="off" required />
      </label>
      <label>
        Name
        <input name="name" maxLength={64} autocomplete="off" placeholder="The node's own name" />
      </label>
    </Confirm>
  );
}

export function Peers() {
  const { owner, online } = useLive();
  const [adding, setAdding] = useState(false);
  const [removing, setRemoving] = useState<string>();
  const removal = (peer: { name: string }) => (
    <div class="actions">
      <button type="button" disabled={!online} onClick={() => setRemoving(peer.name)}>
        Remove
        <span class="hidden">
          : <Text of={peer.name} />
        </span>
      </button>
    </div>
  );
  const answer = useAnswer((node) => node.peers());
  return (
    <>
      <Heading title="Peers" about="The only other nodes that this one dials.">
        {owner.isOwner && (
          <button type="button" class="primary" disabled={!online} onClick={() => setAdding(true)}>
            Add a peer
          </button>
        )}
      </Heading>
      {adding && <AddPeer onClose={() => setAdding(false)} />}
      {removing !== undefined && (
        <Confirm
          title={
            <>
              Remove <Text of={removing} />?
            </>
          }
          verb="Remove"
          danger
          act={(node) => node.removePeer(removing)}
          done={`${removing} is no longer a peer.`}
          onClose={() => setRemoving(undefined)}
        >
          <p>This node will no longer connect to it. To add it again, you need a link from its owner.</p>
        </Confirm>
      )}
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
                ...(owner.isOwner && { "": removal }),
              }}
            />
          ) : (
            <Empty icon="peers" title="No peers yet">
              A peer is another hospital's node, with which this one can compute directly. Its owner gives the link.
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
