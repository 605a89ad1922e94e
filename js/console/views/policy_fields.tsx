/** The fields for who sees a dataset, its budget and its rules. A new dataset's form has them, and so do the dialogs. */

import type { ComponentChildren, InputHTMLAttributes } from "preact";
import { useId, useState } from "preact/hooks";
import type { Hosted } from "../../src/owner.ts";
import { useAnswer } from "../hooks.ts";
import { Text } from "../text.tsx";

export const RULES: Record<string, { name: string; about: string }> = {
  dp: {
    name: "differential privacy",
    about: "Training adds noise, so that a model reveals little about any one person.",
  },
  secure: {
    name: "secure aggregation",
    about: "The scientist sees only the sum of several sites' updates, and never this site's alone.",
  },
  "two-thirds": {
    name: "secure aggregation over more than two thirds of the sites",
    about: "The same, with at least three sites, of which most must be in every sum.",
  },
};

export const textIn = (form: FormData, name: string) => ((form.get(name) as string | null) ?? "").trim();
export const allIn = (form: FormData, name: string) => form.getAll(name) as string[];
export const listIn = (form: FormData, name: string) =>
  textIn(form, name)
    .split(",")
    .map((each) => each.trim())
    .filter(Boolean);

type ChoiceProps = InputHTMLAttributes<HTMLInputElement> & { about?: string; radio?: boolean };

export function Choice({ children, about, radio, ...rest }: ChoiceProps) {
  return (
    <label class="option">
      <input {...(rest as object)} type={radio ? "radio" : "checkbox"} />
      <span>
        {children}
        {about && <small>{about}</small>}
      </span>
    </label>
  );
}

interface FieldProps {
  title: string;
  about?: string | undefined;
  children: (ids: { id: string; "aria-describedby": string }) => ComponentChildren;
  id?: string;
}

/** A control with its label above it, and what it is for below. */
export function Field({ title, about, children, id: given }: FieldProps) {
  const own = useId();
  const id = given ?? own;
  return (
    <div class="setting">
      <label for={id}>{title}</label>
      {children({ id, "aria-describedby": `${id}-about` })}
      <small id={`${id}-about`}>{about}</small>
    </div>
  );
}

export function UsersFields({ users }: { users: string[] | null }) {
  const invited = useAnswer((owner) => owner.users()).value ?? [];
  const [limited, setLimited] = useState(users !== null);
  const scientists = invited.filter((user) => user.role === "user");
  const names = [...new Set([...(users ?? []), ...scientists.map((user) => user.name)])];
  return (
    <fieldset class="options">
      <legend>Who may see it</legend>
      <Choice radio name="who" value="all" checked={!limited} onChange={() => setLimited(false)}>
        Every invited user
      </Choice>
      <Choice radio name="who" value="some" checked={limited} onChange={() => setLimited(true)}>
        Only the users that I choose
      </Choice>
      {limited && (
        <div class="options within">
          {names.map((name) => (
            <Choice key={name} name="user" value={name} defaultChecked={users?.includes(name)}>
              <Text of={name} />
            </Choice>
          ))}
          <Field title="People whom you will invite later" about="Their names, with commas between them.">
            {(ids) => <input {...ids} name="others" autocomplete="off" autocapitalize="off" />}
          </Field>
        </div>
      )}
    </fieldset>
  );
}

export const usersIn = (form: FormData) =>
  form.get("who") === "all" ? null : [...allIn(form, "user"), ...listIn(form, "others")];

export function BudgetFields({ of }: { of?: Hosted }) {
  // A field for numbers would drop the comma of 2,5. Only a comma that cannot be one of thousands is a decimal mark.
  const number = {
    inputMode: "decimal",
    pattern: String.raw`\s*(\d*\.?\d+([eE]-?\d+)?|\d+,\d{1,2}|0,\d+)\s*`,
    title: "A number, such as 2.5",
  } as const;
  return (
    <fieldset class="options">
      <legend>Privacy budget</legend>
      <small>
        Within a budget, users get answers with added noise without asking you, until it is spent. Without one,
        everything needs your approval.
      </small>
      <div class="settings">
        <Field
          title="Epsilon"
          about="How much all those answers together may reveal of one person. Smaller is safer; 1 to 10 is usual."
        >
          {(ids) => (
            <input
              {...ids}
              {...number}
              name="epsilon"
              defaultValue={String(of?.epsilon ?? "")}
              placeholder="No budget"
              required={Boolean(of)}
            />
          )}
        </Field>
        <Field
          title="Delta"
          about="The chance that this promise fails. Keep it below 1 divided by the number of people."
        >
          {(ids) => (
            <input {...ids} {...number} name="delta" defaultValue={String(of?.delta ?? "")} placeholder="0.0001" />
          )}
        </Field>
      </div>
    </fieldset>
  );
}

export function budgetIn(form: FormData): { epsilon?: number; delta?: number } {
  const given = ["epsilon", "delta"].filter((name) => textIn(form, name));
  return Object.fromEntries(given.map((name) => [name, Number(textIn(form, name).replace(",", "."))]));
}

export function RulesFields({ require }: { require: string[] }) {
  return (
    <fieldset class="options">
      <legend>Every training job must use</legend>
      {Object.entries(RULES).map(([rule, { name, about }]) => (
        <Choice name="require" value={rule} about={about} defaultChecked={require.includes(rule)}>
          {name.charAt(0).toUpperCase() + name.slice(1)}
        </Choice>
      ))}
    </fieldset>
  );
}
