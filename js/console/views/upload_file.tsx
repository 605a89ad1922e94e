/** How an uploaded file is read, up to where it has columns. */

import { useEffect, useState } from "preact/hooks";
import type { ReadOptions } from "../../src/owner.ts";
import { Listing } from "../text.tsx";
import { Field } from "./policy_fields.tsx";
import { type Control, CONTROLS } from "./upload_advice.tsx";

const KINDS = {
  text: /\.(csv|tsv|txt|tab|dat|data)$/i,
  workbook: /\.(xls[xmb]?|ods)$/i,
  statistical: /\.(dta|z?sav|por|sas7bdat|xpt)$/i,
  parquet: /\.parquet$/i,
  database: /\.(sqlite3?|db)$/i,
  arrays: /\.(npz|safetensors)$/i,
  images: /\.zip$/i,
};
type Kind = keyof typeof KINDS;

export const isKind = (file: File, kind: Kind) => KINDS[kind].test(file.name);

interface Setting {
  for: Kind[];
  about?: string;
  /** By value. */
  choices?: Record<string, string>;
  /** For a list, what is typed between its items. */
  between?: string;
}

const SHEETS: Kind[] = ["text", "workbook"];
const TABLES: Kind[] = [...SHEETS, "statistical", "parquet", "database"];
const SETTINGS: Partial<Record<Control, Setting>> = {
  query: { for: ["database"], about: "Such as SELECT * FROM visits" },
  sheet: { for: ["workbook"], about: "Its name, if several hold a table." },
  encoding: {
    for: ["text", "statistical"],
    choices: {
      "": "Automatic",
      "utf-8": "UTF-8",
      cp1252: "Windows-1252 (Western)",
      cp1250: "Windows-1250 (Central European)",
      cp1251: "Windows-1251 (Cyrillic)",
      cp1253: "Windows-1253 (Greek)",
      cp1254: "Windows-1254 (Turkish)",
      cp1255: "Windows-1255 (Hebrew)",
      cp1256: "Windows-1256 (Arabic)",
      "iso8859-1": "Latin-1",
      "mac-roman": "Mac Roman",
      "utf-16": "UTF-16",
      cp932: "Shift JIS (Japanese)",
      gb18030: "GB 18030 (Chinese)",
      cp949: "Windows-949 (Korean)",
    },
  },
  separator: { for: ["text"], about: "Between cells: a character, or the word tab or space." },
  decimal: { for: TABLES, choices: { "": "Automatic", ".": "Point, as in 1.5", ",": "Comma, as in 1,5" } },
  header: { for: SHEETS, about: "The number of the row that names the columns." },
  "skip-rows": { for: SHEETS, about: "By their numbers, such as 2,301-303" },
  names: { for: TABLES, between: ",", about: "If the file has no header: every column, such as age,sex,chol" },
  missing: {
    for: [...TABLES, "arrays"],
    between: "\n",
    about: "One to a line, such as unknown. For one column, chol=0",
  },
  replace: { for: TABLES, between: "\n", about: "One to a line, such as <0.01=0.005" },
  unit: { for: TABLES, between: "\n", about: "To take off a column's numbers, such as weight=kg" },
  image: { for: ["arrays"], about: "The name of the array that models take as input." },
  size: { for: ["images"], about: "Resizes every image to this many pixels each way." },
};

const keyOf = (control: string) => control.replace("-", "_") as keyof ReadOptions;

/** As the node takes them: lists without their blank lines, and no setting that has no control for such a file. */
export function tidied(options: ReadOptions, file: File): ReadOptions {
  const settings = new Map(Object.entries(SETTINGS).map(([control, setting]) => [keyOf(control), setting]));
  const entries = Object.entries(options).flatMap(([key, value]: [string, unknown]) => {
    const setting = settings.get(key as keyof ReadOptions);
    if (!setting) return [[key, value]];
    if (!setting.for.some((kind) => isKind(file, kind))) return [];
    if (!Array.isArray(value)) return [[key, value]];
    const items = (value as string[]).map((each) => each.trim());
    return [[key, key === "names" && items.some(Boolean) ? items : items.filter(Boolean)]];
  });
  return Object.fromEntries(entries) as ReadOptions;
}

const HEAD_BYTES = 16_384;
const HEAD_LINES = 6;
const BROWSERS_NAMES: Record<string, string> = { "mac-roman": "macintosh", cp932: "shift_jis", cp949: "euc-kr" };

/** The browser reads these from its own copy of the file. */
function FirstLines({ file, encoding }: { file: File; encoding: string }) {
  const [lines, setLines] = useState<string[]>([]);
  useEffect(() => {
    const show = (head: ArrayBuffer) => {
      const text = new TextDecoder(BROWSERS_NAMES[encoding] ?? encoding).decode(head, { stream: true });
      setLines(text.split(/\r\n?|\n/, HEAD_LINES).map((line, at) => `${at + 1}  ${line.slice(0, 300)}`));
    };
    file
      .slice(0, HEAD_BYTES)
      .arrayBuffer()
      .then(show)
      .catch(() => setLines([]));
  }, [file, encoding]);
  return lines.length ? <Listing lines={lines} label="The file's first lines" /> : null;
}

export interface Editing {
  options: ReadOptions;
  change: (changes: ReadOptions) => void;
}

export function FileSettings({ file, options, change }: Editing & { file: File }) {
  const offered = Object.entries(SETTINGS).filter(([, setting]) => setting.for.some((kind) => isKind(file, kind)));
  return (
    <>
      {isKind(file, "text") && <FirstLines file={file} encoding={options.encoding || "utf-8"} />}
      {offered.length > 0 && (
        <details>
          <summary>How the file is read</summary>
          <div class="settings">
            {offered.map(([control, { about, choices, between }]) => {
              const held = options[keyOf(control)] ?? "";
              const value = Array.isArray(held) ? held.join(between) : String(held);
              const onInput = ({ currentTarget: { value: text } }: { currentTarget: { value: string } }) =>
                change({ [keyOf(control)]: between ? text.split(between) : text });
              return (
                <Field key={control} id={`upload-${control}`} title={CONTROLS[control as Control]} about={about}>
                  {(ids) =>
                    choices ? (
                      <select {...ids} value={value} onInput={onInput}>
                        {Object.entries({ ...choices, [value]: choices[value] ?? value }).map(([each, title]) => (
                          <option value={each}>{title}</option>
                        ))}
                      </select>
                    ) : between || control === "query" ? (
                      <textarea {...ids} rows={2} spellcheck={false} value={value} onInput={onInput} />
                    ) : (
                      <input {...ids} autocomplete="off" autocapitalize="off" value={value} onInput={onInput} />
                    )
                  }
                </Field>
              );
            })}
          </div>
        </details>
      )}
    </>
  );
}
