/** Next and previous, by button and by key. */

import { useLayoutEffect } from "preact/hooks";
import type { Filed } from "../../../src/owner.ts";
import { Icon } from "../../icons.tsx";
import { addressOf } from "../filed.tsx";

export interface Neighbours {
  previous: Filed | undefined;
  next: Filed | undefined;
}

/** Going from one request to another adds nothing to the history, so Back leads to the list. */
export function open(request: Filed | undefined, from: string) {
  if (request) location[from ? "replace" : "assign"](addressOf(request.id));
}

const TYPING = "textarea, select, input:not([type=checkbox])";

export function useKeys({ previous, next }: Neighbours, chosen: string) {
  useLayoutEffect(() => {
    const follow = (event: KeyboardEvent) => {
      if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
      if (event.target instanceof Element && event.target.matches(TYPING)) return;
      // On a keyboard with another script, the keys in the same places serve.
      const key = /^[^\p{Script=Latin}]$/u.test(event.key) ? event.code.replace("Key", "") : event.key;
      if (key.toLowerCase() === "j") open(next, chosen);
      if (key.toLowerCase() === "k") open(previous, chosen);
    };
    addEventListener("keydown", follow);
    return () => removeEventListener("keydown", follow);
  });
}

export function KeysHint() {
  return (
    <small class="keys">
      <kbd>j</kbd> next, <kbd>k</kbd> previous
    </small>
  );
}

export function Pager({ previous, next, chosen, position }: Neighbours & { chosen: string; position: string }) {
  return (
    <div class="pager" role="group" aria-label="Go through the list">
      <small>{position}</small>
      <KeysHint />
      <button type="button" aria-keyshortcuts="k" disabled={!previous} onClick={() => open(previous, chosen)}>
        <Icon name="back" />
        Previous
      </button>
      <button type="button" aria-keyshortcuts="j" disabled={!next} onClick={() => open(next, chosen)}>
        Next
        <Icon name="next" />
      </button>
    </div>
  );
}
