/** From a file on the owner's computer to a hosted dataset, or to the next version of one. */

import { useLayoutEffect, useState } from "preact/hooks";
import type { HostedInFull, NewDataset, Reading, ReadOptions, UploadPreview } from "../../src/owner.ts";
import { bytes, counted, whole } from "../format.ts";
import { useAction, useLive } from "../hooks.ts";
import { Icon } from "../icons.tsx";
import { Heading, Loading, Meter, Notice, Problem } from "../parts.tsx";
import { printable, Text } from "../text.tsx";
import { addressOf } from "./dataset_card.tsx";
import {
  allIn,
  BudgetFields,
  budgetIn,
  Choice,
  Field,
  listIn,
  RULES,
  RulesFields,
  textIn,
  UsersFields,
  usersIn,
} from "./policy_fields.tsx";
import { Advice, CONTROLS } from "./upload_advice.tsx";
import { columnNames, UploadColumns } from "./upload_columns.tsx";
import { type Editing, FileSettings, isKind, tidied } from "./upload_file.tsx";
import { usePreview, useSending } from "./upload_state.ts";

export const NEW_DATASET = "#/datasets/+";

interface Done {
  name: string;
  sentences: string[];
}

export function Back({ to, title }: { to: string; title: string }) {
  return (
    <a class="way-back" href={to}>
      <Icon name="back" />
      <Text of={title} />
    </a>
  );
}

function Sentences({ of }: { of: string[] }) {
  return (
    <ul class="sentences">
      {of.map((text) => (
        <li>
          <Text of={text} />
        </li>
      ))}
    </ul>
  );
}

function Picker({ onPick }: { onPick: (file: File | undefined) => void }) {
  const onDrop = (event: DragEvent) => {
    event.preventDefault();
    onPick(event.dataTransfer?.files[0]);
  };
  return (
    <div class="empty picker" onDragOver={(event) => event.preventDefault()} onDrop={onDrop}>
      <Icon name="upload" />
      <label>
        Choose a file, or drop one here
        <input type="file" onChange={(event) => onPick(event.currentTarget.files?.[0])} />
      </label>
      <p>
        A table as CSV, Excel, Parquet, Stata, SPSS, SAS or SQLite; arrays as .npz or .safetensors; or a folder of
        images as a .zip. It can have up to 8 GiB.
      </p>
      <p>It goes to this node alone, and no user sees anything until you host it.</p>
    </div>
  );
}

function People({ options, change }: Editing) {
  const key = options.id ? "skip_missing_id" : "no_id";
  const control = options.id ? "skip-missing-id" : "no-id";
  const about = options.id
    ? "Otherwise a row with no ID is refused, since people could not be counted."
    : "If people can have several rows, choose Person's ID as the type of the column that tells them apart.";
  return (
    <Choice
      id={`upload-${control}`}
      about={about}
      checked={Boolean(options[key])}
      onChange={() => change({ [key]: !options[key] })}
    >
      {CONTROLS[control]}
    </Choice>
  );
}

function Summary({ read }: { read: NonNullable<UploadPreview["read"]> }) {
  const people = read.people === null ? "" : ` of ${whole(read.people)} ${read.people === 1 ? "person" : "people"}`;
  return (
    <>
      <p>
        <strong>
          {counted(read.rows, "row")}
          {people}.
        </strong>{" "}
        <Text of={read.also_seen.replace("the shapes and dtypes above", "the size and kind of its arrays")} />
      </p>
      {read.facts["left out"] && (
        <p>
          Left out: <Text of={read.facts["left out"].replace(" with --drop", "")} />.
        </p>
      )}
      {read.warnings.map((text) => (
        <Notice tone="warn">
          <Advice text={text} />
        </Notice>
      ))}
    </>
  );
}

function Changes({ dataset, changes }: { dataset: HostedInFull; changes: string[] | null | undefined }) {
  if (!changes) return <small>What changes is shown here once the file can be read.</small>;
  if (!changes.length) return <p>Nothing has changed in its rows, so it would stay at version {dataset.version}.</p>;
  const stale = dataset.open_requests.map(({ user, kind, reason }) => `${user}'s ${kind}${reason && `: ${reason}`}`);
  return (
    <>
      <Sentences of={changes} />
      <p>Its users, rules and spent budget stay as they are, and its studies go on with the new version.</p>
      {stale.length > 0 && (
        <Notice tone="warn">
          {counted(stale.length, "open request")} for the present version will go stale, and must be filed again:
          <Sentences of={stale} />
        </Notice>
      )}
    </>
  );
}

function NewFields({ file, isPublic, onPublic }: { file: File; isPublic: boolean; onPublic: () => void }) {
  const suggested = file.name
    .replace(/\.[^.]*$/, "")
    .replace(/[^\p{L}\p{N}_-]+/gu, "_")
    .replace(/^[_-]+/, "")
    .slice(0, 64);
  return (
    <>
      <div class="settings">
        <Field title="Name" about="Scientists use it in their code. They see the description and the tags too.">
          {(ids) => (
            <input
              {...ids}
              name="name"
              defaultValue={suggested}
              maxLength={64}
              autocomplete="off"
              autocapitalize="off"
              required
            />
          )}
        </Field>
        <Field title="Tags" about="For users' searches, with commas between them.">
          {(ids) => <input {...ids} name="tags" autocomplete="off" />}
        </Field>
      </div>
      <Field title="Description">{(ids) => <textarea {...ids} name="description" rows={2} maxLength={4000} />}</Field>
      <UsersFields users={null} />
      <Choice checked={isPublic} onChange={onPublic} about="Only for data that is open or made up.">
        Make it public
      </Choice>
      {isPublic ? (
        <Notice tone="warn">Its users can then read and download every row, without asking you.</Notice>
      ) : (
        <>
          <BudgetFields />
          <RulesFields require={[]} />
        </>
      )}
    </>
  );
}

const newDatasetIn = (form: FormData): NewDataset => ({
  name: textIn(form, "name"),
  description: textIn(form, "description") || null,
  tags: listIn(form, "tags"),
  users: usersIn(form),
  ...budgetIn(form),
  require: allIn(form, "require"),
  lift: allIn(form, "lift"),
});

interface DraftProps {
  file: File;
  replaces: HostedInFull | undefined;
  onCancel: () => void;
  onDone: (done: Done) => void;
}

function Draft({ file, replaces, onCancel, onDone }: DraftProps) {
  const { online } = useLive();
  const [options, setOptions] = useState<ReadOptions>(replaces?.options ?? {});
  const [minCell, setMinCell] = useState(String(replaces?.min_cell ?? 5));
  const [isPublic, setPublic] = useState(replaces?.public ?? false);
  const [inherited, setInherited] = useState<string[]>([]);
  const reading: Reading = {
    options: tidied(options, file),
    min_cell: minCell ? Number(minCell) : null,
    public: isPublic,
    replaces: replaces && { name: replaces.name, stamp: replaces.stamp },
  };
  const sending = useSending(file);
  const hosting = useAction();
  const { preview, error, current } = usePreview(sending.id, reading, hosting.busy);
  const editing = { options, change: (changes: ReadOptions) => setOptions((last) => ({ ...last, ...changes })) };
  // The folders' names are a column even while they are refused or left out.
  const own = preview?.names.length ? [...preview.names, ...(isKind(file, "images") ? ["label"] : [])] : [];
  const names = columnNames(own, options);
  const ready = online && current && !error && Boolean(preview?.read);

  const submit = (event: SubmitEvent) => {
    event.preventDefault();
    const { id } = sending;
    const dataset = replaces ? undefined : newDatasetIn(new FormData(event.target as HTMLFormElement));
    if (id === undefined || !ready) return;
    hosting.run(async (owner) => {
      const sentences = await owner.hostUpload(id, reading, dataset).catch((refusal: Error) => {
        const rule = /--public --lift ([a-z-]+)`$/.exec(refusal.message)?.[1];
        if (rule) setInherited([...new Set([...inherited, rule])]);
        throw refusal;
      });
      onDone({ name: dataset?.name ?? replaces?.name ?? "", sentences });
    });
  };
  // Enter in a field must not host anything.
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key === "Enter" && event.target instanceof HTMLInputElement) event.preventDefault();
  };

  return (
    <fieldset class="draft" disabled={hosting.busy}>
      <section class="card">
        <div class="line">
          <h2>
            <Text of={file.name} /> <small>{bytes(file.size)}</small>
          </h2>
          <button type="button" onClick={onCancel}>
            Cancel
          </button>
        </div>
        <Problem text={sending.error} />
        {!sending.id && !sending.error && (
          <div class="options">
            <Meter part={sending.sent} whole={file.size} label="Uploaded" />
            <small>
              Uploading: {bytes(sending.sent)} of {bytes(file.size)}
            </small>
          </div>
        )}
        {!sending.error && <FileSettings file={file} {...editing} />}
      </section>
      <Problem text={error} />
      {preview && preview.problems.length > 0 && (
        <Notice tone="bad">
          <strong>The file cannot be read without guessing.</strong>
          <ul class="sentences">
            {preview.problems.map(({ text, column }) => (
              <li>
                <Advice text={text} column={Math.max(names.indexOf(column ?? "label"), 0)} />
              </li>
            ))}
          </ul>
        </Notice>
      )}
      {preview && names.length > 0 && (
        <>
          <div>
            <h2>Columns, and what users will see</h2>
            <small>
              Check each type, and leave out whatever could name a person, such as a date of birth or a postcode. The
              node spots those mostly by English headings. A target is what models predict. The values are shown to you
              alone.
            </small>
          </div>
          <UploadColumns preview={preview} own={own} names={names} {...editing} />
          <section class="card">
            {preview.read && <Summary read={preview.read} />}
            <People {...editing} />
            {!isPublic && (
              <Field
                title="Smallest group"
                about="A level that fewer people have is hidden from users, and a result about fewer is held for you."
              >
                {(ids) => (
                  <input
                    {...ids}
                    class="short"
                    inputMode="numeric"
                    maxLength={4}
                    value={minCell}
                    placeholder={String(replaces?.min_cell ?? 5)}
                    onInput={({ currentTarget: field }) =>
                      setMinCell((field.value = field.value.replace(/\D|^0+/g, "")))
                    }
                  />
                )}
              </Field>
            )}
          </section>
        </>
      )}
      <form class="card" hidden={!names.length} onSubmit={submit} onKeyDown={onKeyDown}>
        <h2>{replaces ? "What changes" : "Host it"}</h2>
        {replaces ? (
          <Changes dataset={replaces} changes={preview?.read?.changes} />
        ) : (
          <NewFields file={file} isPublic={isPublic} onPublic={() => setPublic(!isPublic)} />
        )}
        {isPublic &&
          !replaces &&
          inherited.map((rule) => (
            <Choice key={rule} name="lift" value={rule}>
              Lift the rule of {RULES[rule]?.name} that these rows had
            </Choice>
          ))}
        {hosting.error && (
          <Notice tone="bad">
            <Advice text={hosting.error} />
          </Notice>
        )}
        <div class="actions">
          <button class="primary" disabled={!ready} aria-busy={hosting.busy}>
            {replaces ? "Host the new version" : "Host the dataset"}
          </button>
        </div>
      </form>
      {sending.id && (hosting.busy || !current) && (
        <div class="working">
          <Loading text={hosting.busy ? "Hosting" : "Reading the file"} />
        </div>
      )}
    </fieldset>
  );
}

export function Upload({ replaces }: { replaces?: HostedInFull }) {
  const [file, setFile] = useState<File>();
  const [done, setDone] = useState<Done>();
  useLayoutEffect(() => {
    scrollTo(0, 0);
    if (done) document.querySelector("main")?.focus();
  }, [done]);
  return (
    <>
      <Back to={replaces ? addressOf(replaces.name) : "#/datasets"} title={replaces?.name ?? "All datasets"} />
      <Heading
        title={replaces ? `New version of ${printable(replaces.name)}` : "New dataset"}
        about={
          replaces
            ? "It is read with the last version's settings, which you can correct."
            : "Upload a file, check how it is read, and say who may use it."
        }
      />
      {done ? (
        <section class="card">
          <Notice tone="good">
            <Text of={done.name} /> is hosted.
          </Notice>
          <Sentences of={done.sentences} />
          <div class="offers">
            <button type="button" class="primary" onClick={() => location.assign(addressOf(done.name))}>
              Open the dataset
            </button>
            <button type="button" onClick={() => location.assign("#/users")}>
              Invite somebody
            </button>
          </div>
        </section>
      ) : file ? (
        <Draft file={file} replaces={replaces} onCancel={() => setFile(undefined)} onDone={setDone} />
      ) : (
        <Picker onPick={setFile} />
      )}
    </>
  );
}
