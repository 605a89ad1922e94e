/** A view's filters are kept in the page's address, after `?`, so they survive a reload and can be bookmarked. */

import { useLayoutEffect, useState } from "preact/hooks";

const present = () => new URLSearchParams(/\?(.*)/.exec(location.hash)?.[1]);

/** The filters, and a function that changes some. An empty value removes one. Changes add nothing to the history. */
export function useFilters(): [URLSearchParams, (changes: Record<string, string>) => void] {
  const [, redraw] = useState(location.hash);
  useLayoutEffect(() => {
    const follow = () => redraw(location.hash);
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  const change = (changes: Record<string, string>) => {
    const filters = present();
    for (const [name, value] of Object.entries(changes)) {
      if (value) filters.set(name, value);
      else filters.delete(name);
    }
    const path = location.hash.replace(/\?.*/, "") || "#/";
    history.replaceState(null, "", filters.size ? `${path}?${filters.toString()}` : path);
    dispatchEvent(new HashChangeEvent("hashchange"));
  };
  return [present(), change];
}
