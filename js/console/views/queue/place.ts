/** How far the list is scrolled. Beside a request it scrolls by itself, and on a narrow screen with the page. */

import { useLayoutEffect, useRef } from "preact/hooks";

/** As in queue.css. There, a request takes the list's place. */
const narrow = matchMedia("(max-width: 70rem)");
const cannotHover = matchMedia("(hover: none)");

/** It outlasts the view, for a return from another. */
let saved = { key: "", top: 0 };

export function usePlace() {
  const list = useRef<HTMLDivElement>(null);
  const scroller = () => (narrow.matches ? document.scrollingElement : list.current);
  return {
    list,
    /** A finger gives no sign before it taps, so a list on a touch screen always is. */
    isInUse: () => cannotHover.matches || saved.top > 0 || Boolean(list.current?.matches(":hover, :focus-within")),
    toTop: () => scroller()?.scrollTo(0, 0),
    scroller,
  };
}

/** `key` names the list that is shown, and is null until one is. */
export function useKeptPlace({ list, scroller }: ReturnType<typeof usePlace>, key: string | null, chosen: string) {
  const isHidden = () => narrow.matches && !list.current?.offsetParent;
  const wasChosen = useRef("");

  useLayoutEffect(() => {
    const browsers = history.scrollRestoration;
    history.scrollRestoration = "manual";
    return () => (history.scrollRestoration = browsers);
  }, []);

  useLayoutEffect(() => {
    if (key === null) return;
    if (key !== saved.key) saved = { key, top: narrow.matches && !isHidden() ? scrollY : 0 };
    const row = list.current?.querySelector(`[data-id="${CSS.escape(chosen || wasChosen.current)}"] a`);
    wasChosen.current = chosen;
    if (isHidden()) return;

    const save = () => isHidden() || (saved.top = scroller()?.scrollTop ?? 0);
    scroller()?.scrollTo(0, saved.top);
    if (!row?.matches(":hover")) row?.scrollIntoView({ block: "nearest" });
    if (!chosen && row instanceof HTMLElement) row.focus({ preventScroll: true });
    save();
    // A click can hide the list before the event of the last scroll has come.
    const events = ["scroll", "click"];
    for (const name of events) addEventListener(name, save, true);
    return () => events.forEach((name) => removeEventListener(name, save, true));
  }, [key, chosen]);
}
