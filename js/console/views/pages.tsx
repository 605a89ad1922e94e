/** Pages through a list of numbered things, newest first. */

import { useState } from "preact/hooks";

export const PAGE = 50;

/** A new `subject` starts at the first page. Ask for one more than a page below `before`, and give those to `pager`. */
export function usePages(subject: string) {
  const [state, setState] = useState({ subject, ends: [] as number[] }); // the last item of each earlier page
  if (state.subject !== subject) setState({ subject, ends: [] });
  const ends = state.subject === subject ? state.ends : [];
  const turn = (to: number[]) => {
    setState({ subject, ends: to });
    document.querySelector("h1")?.scrollIntoView({ block: "center" });
  };
  const pager = (items: { number: number }[]) =>
    (ends.length > 0 || items.length > PAGE) && (
      <div class="actions">
        <button type="button" disabled={!ends.length} onClick={() => turn(ends.slice(0, -1))}>
          Newer
        </button>
        <button
          type="button"
          disabled={items.length <= PAGE}
          onClick={() => turn([...new Set([...ends, items[PAGE - 1]?.number ?? 0])])}
        >
          Older
        </button>
      </div>
    );
  return { before: ends.at(-1) ?? null, pager };
}
