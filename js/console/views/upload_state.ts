/** An upload on its way to the node, and the node's latest reading of it. */

import { useEffect, useState } from "preact/hooks";
import type { Owner, Reading, UploadPreview } from "../../src/owner.ts";
import { useLive } from "../hooks.ts";

const TYPING_MS = 400;

export interface Sending {
  sent: number;
  /** Once all of it is there. */
  id?: string;
  error?: string;
}

/** The node forgets an upload with its connection, so the file is sent again on the next one. */
export function useSending(file: File): Sending {
  const { owner } = useLive();
  const [state, setState] = useState<Sending & { owner?: Owner }>({ sent: 0 });
  useEffect(() => {
    const stop = new AbortController();
    const { signal } = stop;
    const set = (next: Sending) => signal.aborted || setState({ ...next, owner });
    const sending = owner.upload(file, { signal, onProgress: (sent) => set({ sent }) });
    sending.then(
      (id) => set({ sent: file.size, id }),
      (error: Error) => set({ sent: 0, error: error instanceof DOMException ? UNREADABLE : error.message }),
    );
    return () => {
      stop.abort();
      sending.then((id) => owner.dropUpload(id)).catch(() => undefined);
    };
  }, [owner, file]);
  return state.owner === owner ? state : { sent: 0 };
}

const UNREADABLE = "the browser cannot read the file, perhaps because it has changed; choose it again";

export interface Previewing {
  /** The last one, which stays in view while the next is made. */
  preview?: UploadPreview;
  error?: string;
  /** Whether those are of the present settings. */
  current: boolean;
}

/** `paused` is for while the upload is being hosted. */
export function usePreview(id: string | undefined, reading: Reading, paused: boolean): Previewing {
  const { owner } = useLive();
  const subject = JSON.stringify([id, reading]);
  const [state, setState] = useState<Omit<Previewing, "current"> & { subject?: string }>({});
  useEffect(() => {
    if (id === undefined || paused || state.subject === subject) return undefined;
    let wanted = true;
    const ask = () =>
      owner.previewUpload(id, reading).then(
        (preview) => wanted && setState({ preview, subject }),
        (error: Error) => wanted && setState((last) => ({ ...last, error: error.message, subject })),
      );
    const timer = setTimeout(() => void ask(), state.subject ? TYPING_MS : 0);
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [subject, paused]);
  return { ...state, current: state.subject === subject };
}
