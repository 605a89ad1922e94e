/** New links, which stay in view until they are copied. */

import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { useLive } from "../hooks.ts";
import { type ShownLink, shownLinks } from "../shown-links.ts";
import { Text } from "../text.tsx";

const LOOPBACK = /^\w+:\/\/(localhost|127(\.\d+){3}|\[::1\])[:/]/;

type Change = (change: (links: ShownLink[]) => ShownLink[]) => void;

/** Newest first. */
export function useShownLinks(): [ShownLink[], Change] {
  const [links, setLinks] = useState(shownLinks.kept);
  return [links, (change) => setLinks((shownLinks.kept = change(shownLinks.kept)))];
}

function Invitation({ name, link, steward, copied, change }: ShownLink & { change: Change }) {
  const { announce } = useLive();
  const field = useRef<HTMLInputElement>(null);
  const id = useId();
  useLayoutEffect(() => {
    field.current?.select();
    field.current?.closest(".invitations")?.scrollTo(0, 0);
  }, []);
  const noteCopied = () => {
    change((links) => links.map((each) => (each.link === link ? { ...each, copied: true } : each)));
    announce("The link is copied.");
  };
  const copy = () =>
    navigator.clipboard.writeText(link).then(noteCopied, () => {
      field.current?.select();
      announce("The browser would not copy it. It is selected, for you to copy.");
    });
  return (
    <section class="card invitation">
      <label for={id}>
        The link for <Text of={name} />
      </label>
      <small>
        {steward && "It opens this console in their name. "}
        It is a password, so send it as one. It is not shown again.
        {LOOPBACK.test(link) && " It works only on the node's machine, or through a tunnel."}
      </small>
      <div class="entry">
        <input id={id} ref={field} value={link} onCopy={noteCopied} readOnly />
        <button type="button" class={copied ? undefined : "primary"} onClick={() => void copy()}>
          Copy
        </button>
        <button
          type="button"
          class={copied ? "primary" : undefined}
          onClick={() => change((links) => links.filter((each) => each.link !== link))}
        >
          {copied ? "Done" : "Discard"}
        </button>
      </div>
    </section>
  );
}

export function Invitations({ links, change }: { links: ShownLink[]; change: Change }) {
  return links.length ? (
    <div class="invitations">
      {links.map((each) => (
        <Invitation key={each.link} {...each} change={change} />
      ))}
    </div>
  ) : null;
}
