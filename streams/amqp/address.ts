import { invalid, quote } from "../errors.ts";

export interface Address {
  secure: boolean;
  hostname: string;
  port: number;
  vhost: string;
  username: string;
  password: string;
  /** In milliseconds, if the URL has one. */
  heartbeat: number | undefined;
  /** `host:port`, safe to show. */
  label: string;
}

/** The URL with a placeholder for its password. */
export function redact({ secure, username, password, label, vhost }: Address): string {
  const guest = username === "guest" && password === "guest";
  const login = guest ? "" : `${encodeURIComponent(username)}:PASSWORD@`;
  const path = vhost === "/" ? "" : `/${encodeURIComponent(vhost)}`;
  return `${secure ? "amqps" : "amqp"}://${login}${label}${path}`;
}

// The login runs to the last "@", so a password may hold "#", "/" or "@" unescaped. `new URL`
// would take part of such a password for the host.
const FORM =
  /^(amqps?):\/\/(?:([^:]*)(?::(.*))?@)?(\[[\da-f:.]+\]|[\p{L}\d_.-]*)(?::(\d+))?(?:\/([^?/@]*|\/))?(?:\?([^@]*))?$/isu;

export function parseAddress(url: string): Address {
  const parts = FORM.exec(String(url).trim());
  if (!parts || Number(parts[5] ?? 1) < 1 || Number(parts[5]) > 65535) {
    // A malformed URL is never quoted: there is no telling which part is the password.
    throw invalid("The broker's URL must look like amqp[s]://user:password@host:port/vhost.");
  }
  const [, scheme, username, password, host, portText, vhost, queryText] = parts;
  const query = new URLSearchParams(queryText);
  const unknown = [...query.keys()].find((name) => name !== "heartbeat");
  if (unknown !== undefined) {
    throw invalid(`The broker's URL has the parameter ${quote(unknown)}; only heartbeat is known.`);
  }
  const secure = scheme.toLowerCase() === "amqps";
  const port = Number(portText ?? (secure ? 5671 : 5672));
  return {
    secure,
    hostname: host.replace(/[[\]]/g, "") || "localhost",
    port,
    vhost: unescape(vhost || "/"),
    username: unescape(username ?? "guest"),
    password: unescape(password ?? (username === undefined ? "guest" : "")),
    heartbeat: query.has("heartbeat") ? Number(query.get("heartbeat")) * 1000 : undefined,
    label: `${host || "localhost"}:${port}`,
  };
}

function unescape(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    // It isn't percent-encoded, so it was typed as it is.
    return text;
  }
}
