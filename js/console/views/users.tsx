import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Owner } from "../../src/owner.ts";
import { useAction, useAnswer, useLive } from "../hooks.ts";
import { Confirm, Empty, Heading, Loaded, Problem, Table, When } from "../parts.tsx";
import { Text } from "../text.tsx";

interface Invited {
  name: string;
  link: string;
}

/** The node keeps only a hash of the link, so this is the one time that it can be seen. */
function Invitation({ name, link, onClose }: Invited & { onClose: () => void }) {
  const { announce } = useLive();
  const field = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => field.current?.select(), []);
  const copy = () =>
    navigator.clipboard.writeText(link).then(
      () => announce("The link is copied."),
      () => {
        field.current?.select();
        announce("The browser would not copy it. It is selected, for you to copy.");
      },
    );
  return (
    <section class="card invitation">
      <label for="invitation">
        The link for <Text of={name} />
      </label>
      <small>It is a password, so send it as one. It is not shown again.</small>
      <div class="entry">
        <input id="invitation" ref={field} value={link} readOnly />
        <button type="button" class="primary" onClick={() => void copy()}>
          Copy
        </button>
        <button type="button" onClick={onClose}>
          Done
        </button>
      </div>
    </section>
  );
}

export function Users() {
  const { online } = useLive();
  const answer = useAnswer((owner) => owner.users());
  const inviting = useAction();
  const [invited, setInvited] = useState<Invited>();
  const [asking, setAsking] = useState<{ to: "renew" | "revoke"; name: string }>();
  const [name, setName] = useState("");

  const invite = async (owner: Owner, user: string) => {
    setInvited({ name: user, link: await owner.invite(user) });
    setName("");
  };
  const revoke = async (owner: Owner, user: string) => {
    await owner.revoke(user);
    if (invited?.name === user) setInvited(undefined);
  };
  const submit = (event: SubmitEvent) => {
    event.preventDefault();
    const user = name.trim();
    if (answer.value?.some((each) => each.name === user)) setAsking({ to: "renew", name: user });
    else inviting.run((owner) => invite(owner, user));
  };
  const button = (to: "renew" | "revoke", title: string, user: string) => (
    <button type="button" disabled={!online} onClick={() => setAsking({ to, name: user })}>
      {title}
      <span class="hidden">
        : <Text of={user} />
      </span>
    </button>
  );

  return (
    <>
      <Heading title="Users" about="Who may connect. They can read public datasets, and must ask for the rest.">
        <form class="entry" onSubmit={submit}>
          <input
            aria-label="Name"
            placeholder="Name"
            value={name}
            onInput={(event) => setName(event.currentTarget.value)}
            maxLength={64}
            autocomplete="off"
            autocapitalize="off"
            required
          />
          <button class="primary" disabled={!online || !answer.value} aria-busy={inviting.busy}>
            Invite
          </button>
        </form>
      </Heading>
      <Problem text={inviting.error} />
      {invited && <Invitation key={invited.link} {...invited} onClose={() => setInvited(undefined)} />}
      <Loaded answer={answer}>
        {(users) =>
          users.length ? (
            <Table
              label="Users"
              rows={users}
              keyOf={(user) => user.name}
              columns={{
                Name: (user) => (
                  <strong>
                    <Text of={user.name} />
                  </strong>
                ),
                Invited: (user) => <When at={user.invited} />,
                "": (user) => (
                  <div class="actions">
                    {button("renew", "New link", user.name)}
                    {button("revoke", "Revoke", user.name)}
                  </div>
                ),
              }}
            />
          ) : (
            <Empty icon="users" title="Nobody is invited">
              Give a name above, and send that person the link that you get.
            </Empty>
          )
        }
      </Loaded>
      {asking?.to === "renew" && (
        <Confirm
          title={
            <>
              Give <Text of={asking.name} /> a new link?
            </>
          }
          verb="Replace the link"
          act={(owner) => invite(owner, asking.name)}
          done={`${asking.name} has a new link.`}
          onClose={() => setAsking(undefined)}
        >
          <p>Their present link stops working, and its connections are cut. Their requests stay.</p>
        </Confirm>
      )}
      {asking?.to === "revoke" && (
        <Confirm
          title={
            <>
              Revoke <Text of={asking.name} />?
            </>
          }
          verb="Revoke"
          danger
          act={(owner) => revoke(owner, asking.name)}
          done={`${asking.name} can no longer connect.`}
          onClose={() => setAsking(undefined)}
        >
          <p>Their connections are cut, their open requests are denied, and what they published is taken down.</p>
        </Confirm>
      )}
    </>
  );
}
