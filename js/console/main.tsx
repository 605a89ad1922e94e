/** The owner's console: the frame around the views, and the way in. */

import { type FunctionComponent, render } from "preact";
import { useEffect, useErrorBoundary, useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Summary } from "../src/owner.ts";
import { LiveContext, useAnswer, useLive } from "./hooks.ts";
import { Icon, type IconName } from "./icons.tsx";
import { Loading, Notice, Problem } from "./parts.tsx";
import { type Phase, Session, tokenIn } from "./session.ts";
import { printable, Text } from "./text.tsx";
import { Activity } from "./views/activity.tsx";
import { Audit } from "./views/audit.tsx";
import { Datasets } from "./views/datasets.tsx";
import { FirstSteps } from "./views/first_steps.tsx";
import { Peers } from "./views/peers.tsx";
import { Releases } from "./views/releases.tsx";
import { Requests } from "./views/requests.tsx";
import { Training } from "./views/training.tsx";
import { Users } from "./views/users.tsx";

interface View {
  name: IconName;
  title: string;
  /** `item` is the part of the address after the view's name. */
  Body: FunctionComponent<{ item: string; summary: Summary | undefined }>;
}

const VIEWS: [View, ...View[]] = [
  { name: "requests", title: "Requests", Body: Requests },
  { name: "training", title: "Training", Body: Training },
  { name: "releases", title: "Releases", Body: Releases },
  { name: "datasets", title: "Datasets", Body: Datasets },
  { name: "users", title: "Users", Body: Users },
  { name: "peers", title: "Peers", Body: Peers },
  { name: "activity", title: "Activity", Body: Activity },
  { name: "audit", title: "Audit log", Body: Audit },
];
const ANNOUNCE_MS = 5000;

const session = new Session();

function useRoute(): [View, string] {
  const [hash, setHash] = useState(location.hash);
  useLayoutEffect(() => {
    const follow = () => setHash(location.hash);
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  const [, name, item = ""] = hash.replace(/\?.*/, "").split("/");
  return [VIEWS.find((view) => view.name === name) ?? VIEWS[0], item];
}

/** A view that cannot be drawn leaves the others usable. */
function Guarded({ view, ...rest }: { view: View; item: string; summary: Summary | undefined }) {
  const [error, retry] = useErrorBoundary() as [unknown, () => void];
  return error ? <Problem text="this view could not be drawn." retry={retry} /> : <view.Body {...rest} />;
}

function Frame() {
  const { owner, online } = useLive();
  const [view, item] = useRoute();
  const main = useRef<HTMLElement>(null);
  const summary = useAnswer((node) => node.summary()).value;
  const pending = summary?.requests.pending ?? 0;
  useEffect(() => {
    document.title = `${pending ? `(${pending}) ` : ""}${view.title} · ${printable(owner.node)}`;
  }, [pending, view, owner]);
  useEffect(() => {
    scrollTo(0, 0);
  }, [view]);

  return (
    <div class="frame">
      <button type="button" class="skip" onClick={() => main.current?.focus()}>
        Skip to the content
      </button>
      <aside>
        <div class="brand">
          <img src="icon.svg" alt="" width={32} height={32} />
          <div>
            <strong>
              <Text of={owner.node} />
            </strong>
            <small>
              {owner.isOwner ? `syftnode ${summary?.version ?? ""}` : <Text of={`${owner.user}, steward`} />}
            </small>
          </div>
        </div>
        <nav aria-label="Views">
          {VIEWS.map(({ name, title }) => (
            <a href={`#/${name}`} aria-current={name === view.name ? "page" : undefined}>
              <Icon name={name} />
              {title}
              {name === "requests" && pending > 0 && (
                <span class="count" aria-label={`${pending} pending`}>
                  {pending}
                </span>
              )}
            </a>
          ))}
        </nav>
        <div class="session">
          <span class={online ? "signal good" : "signal bad"}>{online ? "Live" : "Offline"}</span>
          <button type="button" class="quiet" onClick={() => session.lock()}>
            <Icon name="lock" />
            Lock
          </button>
        </div>
      </aside>
      <main ref={main} tabIndex={-1}>
        {!online && <Notice tone="bad">The node does not answer, so this may be out of date. Reconnecting.</Notice>}
        {view.name === "requests" && !item && <FirstSteps />}
        <Guarded key={view.name} view={view} item={item} summary={summary} />
      </main>
    </div>
  );
}

function Door({ phase }: { phase: Extract<Phase, { name: "locked" | "connecting" }> }) {
  const submit = (event: SubmitEvent) => {
    event.preventDefault();
    session.unlock(tokenIn(new FormData(event.target as HTMLFormElement).get("link") as string));
  };
  useEffect(() => {
    document.title = "syftnode";
  }, []);
  return (
    <main class="door">
      <form class="card" onSubmit={submit}>
        <img src="icon.svg" alt="" width={44} height={44} />
        <h1>The node's console</h1>
        {phase.name === "connecting" ? (
          <Loading text="Connecting" />
        ) : (
          <>
            <p>
              Paste the link that the node's owner gave you. The owner gets theirs from{" "}
              <code>syftnode link --console</code>.
            </p>
            <label>
              Your link
              <input name="link" type="password" autocomplete="off" required autofocus />
            </label>
            <button class="primary">Open</button>
          </>
        )}
        <Problem text={phase.problem} />
      </form>
    </main>
  );
}

function Console() {
  const [phase, setPhase] = useState(session.phase);
  const [news, setNews] = useState({ text: "" });
  session.onChange = setPhase;
  useEffect(() => {
    const timer = news.text ? setTimeout(() => setNews({ text: "" }), ANNOUNCE_MS) : undefined;
    return () => clearTimeout(timer);
  }, [news]);

  if (!("owner" in phase)) return <Door phase={phase} />;
  const { owner, revision } = phase;
  const live = { owner, revision, online: phase.name === "live", announce: (text: string) => setNews({ text }) };
  return (
    <LiveContext.Provider value={live}>
      <Frame />
      <div class="toast" role="status">
        {news.text && <Text of={news.text} />}
      </div>
    </LiveContext.Provider>
  );
}

session.start();
render(<Console />, document.getElementById("console") ?? document.body);
