import { checkIntegers, invalid, quote } from "../support/errors.ts";

export interface Address {
  secure: boolean;
  hostname: string;
  port: number;
  vhost: string;
  username: string;
  password: string;
  /** `host:port`, safe to show. */
  label: string;
  // From the URL's parameters. Times are in milliseconds.
  heartbeat?: number;
  connectTimeout?: number;
  channelMax?: number;
  frameMax?: number;
  locale?: string;
  mechanism?: string;
}

// The login runs to the last "@", so a password may hold "#", "/" or "@" unescaped. `new URL`
// would take part of such a password for the host.
const FORM =
  /^(amqps?):\/\/(?:([^:]*)(?::(.*))?@)?(\[[\da-f:.]+\]|[\p{L}\d_.-]*)(?::(\d+))?(?:\/([^?/@]*|\/))?(?:\?([^@]*))?$/isu;

/** A login that could as well be a host, then a vhost, a parameter or another host with an "@". */
const AMBIGUOUS = /^[^:]*[/?,;]|^[^:]*:\d+[/?,;]|@[\p{L}\d_.:[\]-]*[/?,;]/u;

const TLS_PARAMETERS =
  /^(cacertfile|certfile|keyfile|password|verify|failifnopeercert|servernameindication|depth|ssl.*)$/;

/** Reads one URL, a list of them, or a list that is joined by commas, semicolons or spaces. */
export function parseAddresses(urls: string | readonly string[]): Address[] {
  return [urls].flat().flatMap((url) =>
    String(url).split(/[\s,;]+(?=amqps?:\/\/)/i).filter(Boolean)
  )
    .map(parseAddress);
}

export function parseAddress(url: string): Address {
  const parts = FORM.exec(url.trim());
  // A refused URL is never quoted: there is no telling which part is the password.
  if (!parts || Number(parts[5] ?? 1) < 1 || Number(parts[5]) > 65535) {
    throw invalid("The broker's URL must look like amqp[s]://user:password@host:port/vhost.");
  }
  const [, scheme, username, password, host, portText, vhost, query] = parts;
  if (username !== undefined && AMBIGUOUS.test(`${username}:${password ?? ""}`)) {
    throw invalid(
      'The broker\'s URL can be read with more than one host. Write "@" as %40 in the vhost and ' +
        'the password, and "/" as %2F; or give the password option. Each URL in a list starts ' +
        "with amqp:// or amqps://.",
    );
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
    label: `${host || "localhost"}:${port}`,
    ...Object.fromEntries([...new URLSearchParams(query)].map(readParameter)),
  };
}

/** RabbitMQ spells its parameters like `frame_max`, and amqplib like `frameMax`. */
function readParameter([name, value]: [string, string]): [keyof Address, unknown] {
  const number = (min: number, max: number) => {
    checkIntegers(
      { [`The URL's ${name}`]: /^(\d+|0x[\da-f]+)$/i.test(value) ? +value : NaN },
      min,
      max,
    );
    return Number(value);
  };
  const plain = name.toLowerCase().replaceAll("_", "");
  if (plain === "heartbeat") return ["heartbeat", number(0, 65535) * 1000];
  if (plain === "connectiontimeout") return ["connectTimeout", number(1, 2 ** 31 - 1)];
  if (plain === "channelmax") return ["channelMax", number(0, 65535)];
  // RabbitMQ 4.1 refuses less than 8192, which old examples ask for.
  if (plain === "framemax") return ["frameMax", Math.max(8192, number(0, 2 ** 31) || 131_072)];
  if (plain === "locale") return ["locale", value];
  if (plain === "authmechanism") return ["mechanism", value.toLowerCase()];
  const advice = TLS_PARAMETERS.test(plain)
    ? "Give certificates in the tls option; the broker's own is always verified."
    : "It takes heartbeat, connection_timeout, channel_max, frame_max, locale and auth_mechanism.";
  throw invalid(`Warren can't honour the parameter ${quote(name)} in the broker's URL. ${advice}`);
}

function unescape(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    // It isn't percent-encoded, so it was typed as it is.
    return text;
  }
}
