import { useState } from "preact/hooks";
import type { Owner, Person, Role } from "../../src/owner.ts";
import { useAction, useAnswer, useLive } from "../hooks.ts";
import { Confirm, Empty, Heading, Loaded, Problem, Table, When } from "../parts.tsx";
import { Text } from "../text.tsx";
import { Invitations, useShownLinks } from "./invitation.tsx";

const ROLES: Record<Role, { title: string; can: string; replacing: string; revoking: string }> = {
  user: {
    title: "User",
    can: "A scientist, or another node. Reads public datasets, and must ask for the rest.",
    replacing: "Their present link stops working, and its connections are cut. Their requests stay.",
    revoking: "Their connections are cut, their open requests are denied, and what they published is taken down.",
  },
  steward: {
    title: "Steward",
    can: "Decides on requests here, and sees previews of private results. Cannot compute or invite.",
    replacing: "Their present link stops working, and their open consoles lock. They stay a steward.",
    revoking: "Their open consoles lock. What they have decided stands, under their name.",
  },
};

type Invite = (owner: Owner, name: string, role: Role, replace: boolean) => Promise<void>;

function InviteForm({ invite }: { invite: Invite }) {
  const { online } = useLive();
  const inviting = useAction();
  const [name, setName] = useState("");
  const [role, setRole] = useState<Role>("user");
  const submit = (event: SubmitEvent) => {
    event.preventDefault();
    inviting.run(async (owner) => {
      await invite(owner, name.trim(), role, false);
      setName("");
      setRole("user"); // so that the next person is not made a steward by oversight
    });
  };
  return (
    <form class="card inviting" onSubmit={submit}>
      <div class="roles" role="radiogroup" aria-label="Invite as">
        {(Object.keys(ROLES) as Role[]).map((each) => (
          <label>
            <input type="radio" name="role" checked={role === each} onChange={() => setRole(each)} />
            <span>
              {ROLES[each].title}
              <small>{ROLES[each].can}</small>
            </span>
          </label>
        ))}
      </div>
      <div class="entry">
        <input
          aria-label="Name"
          placeholder="Name"
          value={name}
          onInput={(event) => setName(event.currentTarget.value)}
          autocomplete="off"
          autocapitalize="off"
          required
        />
        <button class="primary" disabled={!online} aria-busy={inviting.busy}>
          Invite
        </button>
      </div>
      <Problem text={inviting.error} />
    </form>
  );
}

export function Users() {
  const { online, owner: me } = useLive();
  const answer = useAnswer((owner) => owner.users());
  const [links, changeLinks] = useShownLinks();
  const [asking, setAsking] = useState<Person & { to: "replace" | "revoke" }>();

  const invite: Invite = async (owner, name, role, replace) => {
    const steward = role === "steward";
    const link = await owner.invite(name, { steward, forBrowser: true, replace });
    changeLinks((shown) => [
      { name, link, steward, copied: false },
      ...shown.filter((each) => !each.copied && each.name !== name),
    ]);
  };
  const revoke = async (owner: Owner, name: string) => {
    await owner.revoke(name);
    changeLinks((shown) => shown.filter((each) => each.name !== name));
  };
  const button = (to: "replace" | "revoke", title: string, person: Person) => (
    <button type="button" disabled={!online} onClick={() => setAsking({ ...person, to })}>
      {title}
      <span class="hidden">
        : <Text of={person.name} />
      </span>
    </button>
  );
  const actions = (person: Person) => (
    <div class="actions">
      {button("replace", "New link", person)}
      {button("revoke", "Revoke", person)}
    </div>
  );

  return (
    <>
      <Heading
        title="Users"
        about={`Who may connect, and who may decide.${me.isOwner ? "" : " Only the node's owner can invite or revoke."}`}
      />
      {me.isOwner && <InviteForm invite={invite} />}
      <Invitations links={links} change={changeLinks} />
      <Loaded answer={answer}>
        {(people) =>
          people.length ? (
            <Table
              label="Users"
              rows={people}
              keyOf={(person) => person.name}
              columns={{
                Name: (person) => (
                  <strong>
                    <Text of={person.name} />
                  </strong>
                ),
                Role: ({ role }) => <span class={role === "steward" ? "badge tag" : "badge"}>{ROLES[role].title}</span>,
                Invited: (person) => <When at={person.invited} />,
                ...(me.isOwner && { "": actions }),
              }}
            />
          ) : (
            <Empty icon="users" title="Nobody is invited">
              Give a name above, and send that person the link that you get.
            </Empty>
          )
        }
      </Loaded>
      {asking?.to === "replace" && (
        <Confirm
          title={
            <>
              Give <Text of={asking.name} /> a new link?
            </>
          }
          verb="Replace the link"
          act={(owner) => invite(owner, asking.name, asking.role, true)}
          done={`${asking.name} has a new link.`}
          onClose={() => setAsking(undefined)}
        >
          <p>{ROLES[asking.role].replacing}</p>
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
          <p>{ROLES[asking.role].revoking}</p>
        </Confirm>
      )}
    </>
  );
}
