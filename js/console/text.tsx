/** Other people's text. Whatever is invisible in it, or could reorder it, is written as an escape, as on the terminal. */

const UNSEEN = /((?:[\p{C}\p{Default_Ignorable_Code_Point}]|(?! )\p{Z})+)/u;
const NAMED: Record<string, string> = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

function escapeOne(character: string): string {
  const hex = (character.codePointAt(0) ?? 0).toString(16);
  const [letter, digits] = hex.length <= 2 ? ["x", 2] : hex.length <= 4 ? ["u", 4] : ["U", 8];
  return NAMED[character] ?? `\\${letter}${hex.padStart(digits, "0")}`;
}

const escapeAll = (run: string) => Array.from(run, escapeOne).join("");

export const printable = (text: string): string =>
  text
    .split(UNSEEN)
    .map((part, at) => (at % 2 ? escapeAll(part) : part))
    .join("");

/** It is isolated too, so that right-to-left letters do not move the words around it. */
export function Text({ of }: { of: string }) {
  return (
    <bdi dir="ltr">
      {of.split(UNSEEN).map((part, at) => (at % 2 ? <span class="escape">{escapeAll(part)}</span> : part))}
    </bdi>
  );
}

const STYLED_LINES = 500; // A longer listing is one text node, which a browser lays out far faster, and it scrolls.

function Line({ text }: { text: string }) {
  const isResult = /^\s*(release|return) /.test(text);
  const comment = text.startsWith("# ") ? 0 : isResult ? -1 : text.lastIndexOf("  # ");
  return (
    <span class={isResult ? "statement release" : "statement"}>
      {comment < 0 ? text : text.slice(0, comment)}
      <span class="comment">{`${comment < 0 ? "" : text.slice(comment)}\n`}</span>
    </span>
  );
}

export function Listing({ lines, label, program }: { lines: string[]; label: string; program?: boolean }) {
  const shown = lines.map(printable);
  const styled = program && shown.length <= STYLED_LINES;
  return (
    <pre class={styled ? "listing" : "listing long"} tabIndex={0} role="region" aria-label={label}>
      {styled ? shown.map((text) => <Line text={text} />) : shown.join("\n")}
    </pre>
  );
}
