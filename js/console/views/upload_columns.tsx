/** An upload's columns: what each is, and what users would see of it. */

import { useState } from "preact/hooks";
import type { ReadOptions, UploadPreview } from "../../src/owner.ts";
import { counted } from "../format.ts";
import { More, Table } from "../parts.tsx";
import { printable, Text } from "../text.tsx";
import { CONTROLS } from "./upload_advice.tsx";
import type { Editing } from "./upload_file.tsx";

const AT_ONCE = 100;
const LISTS = ["number", "category", "date", "text", "drop"] as const;
type Type = (typeof LISTS)[number] | "id" | "";
const TARGET_TYPES: Type[] = ["", "number", "category"];

const OTHER = "%";
const FORMATS: Record<string, string> = {
  "": "Automatic",
  "%d/%m/%Y": "Day first: 31/12/2024",
  "%m/%d/%Y": "Month first: 12/31/2024",
  "%d/%m/%y": "Day first: 31/12/24",
  "%m/%d/%y": "Month first: 12/31/24",
  "%d.%m.%Y": "Day first: 31.12.2024",
  "%d.%m.%y": "Day first: 31.12.24",
  "%d-%m-%Y": "Day first: 31-12-2024",
  "%m-%d-%Y": "Month first: 12-31-2024",
  "%d/%m/%Y %H:%M": "Day first: 31/12/2024 23:59",
  "%m/%d/%Y %H:%M": "Month first: 12/31/2024 23:59",
  excel: "Excel's days: 45657",
  unix: "Seconds since 1970",
};

/** Options that were typed in a command name a column without regard to case or stray spaces. */
const fold = (name: string) => name.trim().replace(/\s+/g, " ").toLowerCase();

/** The column that an item of such a list names, and what follows it. */
function parts(list: string, item: string): [string, string] {
  const [, name = item, format = ""] = (list === "date" && /^([^=]*)=(.*%.*|excel|unix)$/s.exec(item)) || [];
  return [name, format];
}

function typeOf(options: ReadOptions, name: string): [Type, string] {
  if (options.id && fold(options.id) === fold(name)) return ["id", ""];
  for (const list of LISTS)
    for (const [column, format] of (options[list] ?? []).map((item) => parts(list, item)))
      if (fold(column) === fold(name)) return [list, format];
  return ["", ""];
}

const without = (options: ReadOptions, list: (typeof LISTS)[number] | "target", name: string) =>
  (options[list] ?? []).filter((item) => fold(parts(list, item)[0]) !== fold(name));

function retyped(options: ReadOptions, name: string, type: Type, format = ""): ReadOptions {
  const changes: ReadOptions = {};
  for (const list of LISTS) changes[list] = without(options, list, name);
  if (typeOf(options, name)[0] === "id") Object.assign(changes, { id: "", skip_missing_id: false });
  if (type === "id") Object.assign(changes, { id: name, no_id: false });
  else if (type) changes[type]?.push(format ? `${name}=${format}` : name);
  if (!TARGET_TYPES.includes(type)) changes.target = without(options, "target", name);
  return changes;
}

/** The file's columns, and then any that only the options name, so that those can be taken back. */
export function columnNames(own: string[], options: ReadOptions): string[] {
  if (!own.length) return [];
  const said = [...LISTS, "target" as const].flatMap((list) =>
    (options[list] ?? []).map((item) => parts(list, item)[0]),
  );
  const all = new Map<string, string>();
  for (const name of [...own, ...said, options.id ?? ""]) if (name && !all.has(fold(name))) all.set(fold(name), name);
  return [...all.values()];
}

interface RowProps extends Editing {
  name: string;
  at: number;
}

function DateFormat({ name, at, options, change }: RowProps) {
  const format = typeOf(options, name)[1];
  const [typing, setTyping] = useState(!(format in FORMATS));
  const set = (text: string) => change(retyped(options, name, "date", text));
  const choose = (value: string) => {
    setTyping(value === OTHER);
    set(value === OTHER ? "%d/%m/%Y %H:%M:%S" : value);
  };
  return (
    <>
      <select
        id={`upload-format-${at}`}
        aria-label={`Date format of ${printable(name)}`}
        value={typing ? OTHER : format}
        onInput={(event) => choose(event.currentTarget.value)}
      >
        {Object.entries({ ...FORMATS, "": "Date format: automatic", [OTHER]: "Another format" }).map(
          ([value, title]) => (
            <option value={value}>{title}</option>
          ),
        )}
      </select>
      {typing && (
        <>
          <input
            aria-label={`Own date format of ${printable(name)}`}
            defaultValue={format}
            onInput={({ currentTarget: { value } }) => set(value.includes("%") ? value : "")}
          />
          <small>%d day, %m month, %b its name, %Y year, %H:%M:%S time</small>
        </>
      )}
    </>
  );
}

export function UploadColumns({
  preview,
  own,
  names,
  options,
  change,
}: Editing & { preview: UploadPreview; own: string[]; names: string[] }) {
  const [limit, setLimit] = useState(AT_ONCE);
  const read = new Map(preview.read?.columns.map((column) => [column.name, column]));
  const refused = new Set(preview.problems.map(({ column }) => column));
  const undated = new Set(preview.problems.map(({ column, text }) => text.includes("--date") && column));
  const inFile = new Set(own);
  const implied = options.target?.length ? [] : (preview.read?.targets ?? []);
  const rows = names
    .map((name, at) => ({ name, at, options, change }))
    .filter(({ name, at }) => at < limit || refused.has(name) || !inFile.has(name));

  const type = (row: RowProps) => {
    const { name, at } = row;
    const [said] = typeOf(options, name);
    const found = !said && read.get(name);
    return (
      <div class="options">
        <select
          id={`upload-type-${at}`}
          aria-label={`Type of ${printable(name)}`}
          value={said}
          onInput={(event) => change(retyped(options, name, event.currentTarget.value as Type))}
        >
          <option value="">Automatic{found && `: ${found.withheld ? "withheld" : found.type}`}</option>
          {(["number", "category", "date", "text", "id", "drop"] as const).map((each) => (
            <option value={each}>{CONTROLS[each]}</option>
          ))}
        </select>
        {(said === "date" || (!said && undated.has(name))) && <DateFormat {...row} />}
      </div>
    );
  };
  const target = ({ name, at }: RowProps) => {
    const others = without(options, "target", name);
    const isTarget = others.length < (options.target?.length ?? 0);
    return (
      <input
        type="checkbox"
        id={`upload-target-${at}`}
        aria-label={`Target: ${printable(name)}`}
        checked={isTarget || implied.includes(name)}
        disabled={implied.includes(name) || !TARGET_TYPES.includes(typeOf(options, name)[0])}
        onChange={() => change({ target: isTarget ? others : [...others, name] })}
      />
    );
  };
  const values = ({ name }: RowProps) => {
    const column = read.get(name);
    if (!column) return !inFile.has(name) && <small>not a column of this file</small>;
    return (
      <>
        <Text of={column.values} />
        {column.gaps > 0 && <small class="below">{counted(column.gaps, "gap")}</small>}
      </>
    );
  };
  const seen = ({ name }: RowProps) => {
    if (refused.has(name)) return <span class="badge bad">needs a correction</span>;
    return <Text of={read.get(name)?.seen ?? (typeOf(options, name)[0] === "drop" ? "nothing" : "")} />;
  };
  return (
    <div class="schema">
      <Table
        label="Columns"
        rows={rows}
        keyOf={({ name }) => name}
        columns={{
          Column: ({ name }) => (
            <strong>
              <Text of={name} />
            </strong>
          ),
          Type: type,
          Target: target,
          Values: values,
          "Users see": seen,
        }}
      />
      <More when={rows.length < names.length} onClick={() => setLimit(limit * 4)} />
    </div>
  );
}
