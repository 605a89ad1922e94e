/** The note that goes with a denial. */

const NOTE_CHARACTERS = 4000;

export const noteIn = (form: FormData) => (form.get("note") as string).trim() || null;

export function Note({ to = "the requester" }: { to?: string }) {
  return (
    <label>
      A note for {to}, if you like
      <textarea name="note" rows={3} maxLength={NOTE_CHARACTERS} />
    </label>
  );
}
