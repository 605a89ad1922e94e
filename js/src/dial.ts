/** From a link to an open WebSocket: the browser's own, or in Node that of `ws`, which can check a pin. */

import type { TLSSocket } from "node:tls";

import { AuthenticationError, CertificateError, LimitError, NodeConnectionError, VersionError } from "./errors.ts";

/** What both kinds of WebSocket have. */
export interface Socket {
  binaryType: string;
  readonly bufferedAmount: number;
  onopen: (() => void) | null;
  onerror: ((event: { error?: Error }) => void) | null;
  onclose: ((event: { code: number; reason: string }) => void) | null;
  onmessage: ((event: { data: ArrayBuffer | string }) => void) | null;
  send(frame: Uint8Array | string): void;
  close(code?: number): void;
  /** Only in Node: drop the connection with no closing handshake. */
  terminate?(): void;
}

const REFUSALS = { 400: VersionError, 401: AuthenticationError, 429: AuthenticationError, 503: LimitError };
const REASON_CHARACTERS = 500;

export function parseLink(link: string, path?: string): URL {
  const url = URL.canParse(link) ? new URL(link) : null;
  if (!url || !["ws:", "wss:"].includes(url.protocol)) {
    throw new NodeConnectionError("a link looks like ws://HOST:PORT/?token=...; ask the node's owner for one");
  }
  if (url.hash) {
    throw new NodeConnectionError("a link through a hub needs the Python client; ask the owner for a direct one");
  }
  const loopback = /^(localhost|127(\.\d+){3}|\[::1\])$/.test(url.hostname);
  if (url.protocol === "ws:" && (!loopback || url.searchParams.has("pin"))) {
    throw new CertificateError(`a ws:// link to ${url.host} would be neither encrypted nor verified; use wss://`);
  }
  url.pathname = path ?? url.pathname;
  return url;
}

/** A socket that is connecting. `refused` is told why, where the reason can be known, before the socket closes. */
export async function dial(url: URL, subprotocol: string, refused: (error: Error) => void): Promise<Socket> {
  const inNode = typeof process === "object" && process.versions?.node !== undefined;
  return inNode ? dialFromNode(url, subprotocol, refused) : dialFromBrowser(url, subprotocol, refused);
}

function dialFromBrowser(url: URL, subprotocol: string, refused: (error: Error) => void): Socket {
  const causes = [
    `it runs, the link's token is right, and its owner passed --allow-origin ${globalThis.origin}`,
    ...(url.protocol === "wss:" ? [`this browser trusts the certificate of https://${url.host}`] : []),
  ];
  const error = new NodeConnectionError(
    `the node at ${url.host} did not let this page in; check that ${causes.join(", and ")}`,
  );
  // Not in the address, which proxies write to their logs and browsers to their consoles.
  const token = url.searchParams.get("token")?.replace(/[^\w-]/g, "_");
  const offers = token ? [subprotocol, `syftnode.token.${token}`] : [subprotocol];
  let socket: Socket;
  try {
    socket = new WebSocket(`${url.protocol}//${url.host}${url.pathname}`, offers) as unknown as Socket;
  } catch {
    throw new NodeConnectionError(
      `this page may not open ${url.protocol}//${url.host}; a secure page needs a wss:// link`,
    );
  }
  socket.onerror = () => refused(error);
  return socket;
}

async function fingerprint(socket: TLSSocket): Promise<string> {
  const key = socket.getPeerX509Certificate()?.publicKey.export({ type: "spki", format: "der" }) ?? [];
  return Buffer.from(await crypto.subtle.digest("SHA-256", new Uint8Array(key))).toString("base64url");
}

async function dialFromNode(url: URL, subprotocol: string, refused: (error: Error) => void): Promise<Socket> {
  const name = "ws"; // In a variable, so that a page's bundler does not look for it.
  const { WebSocket }: typeof import("ws") = await import(/* webpackIgnore: true */ /* @vite-ignore */ name);
  const token = url.searchParams.get("token");
  const pin = url.searchParams.get("pin");
  const socket = new WebSocket(`${url.protocol}//${url.host}${url.pathname}`, subprotocol, {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    perMessageDeflate: false,
    rejectUnauthorized: !pin,
    // Nothing is sent, and so not the token, until the request is ended.
    finishRequest(request) {
      if (!pin) return void request.end();
      request.once("socket", (tls) =>
        tls.once("secureConnect", async () => {
          if ((await fingerprint(tls as TLSSocket)) === pin) return void request.end();
          refused(new CertificateError(`${url.host} does not have the key that its link names; ask for a new link`));
        }),
      );
    },
  });
  socket.on("unexpected-response", (_, response) => {
    let reason = "";
    response.setEncoding("utf8").on("data", (text) => (reason = (reason + text).slice(0, REASON_CHARACTERS)));
    response.on("close", () => {
      const kind = REFUSALS[response.statusCode as keyof typeof REFUSALS] ?? NodeConnectionError;
      refused(new kind(`${url.host} refused the connection: ${printable(reason.trim()) || response.statusCode}`));
    });
  });
  socket.on("error", (cause: NodeJS.ErrnoException) => {
    const kind = /CERT|SIGNATURE/.test(cause.code ?? "") ? CertificateError : NodeConnectionError;
    refused(new kind(`the node at ${url.host} cannot be reached (${cause.message}); check the link`, { cause }));
  });
  return socket as unknown as Socket;
}

/** Text from the other end, without the characters that would steer a terminal. */
export function printable(text: string): string {
  return text.replace(/[^\P{Cc}\n\t]|\p{Bidi_Control}/gu, (mark) => `\\u{${mark.charCodeAt(0).toString(16)}}`);
}
