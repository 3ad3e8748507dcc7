import { parseAddresses } from "./amqp/address.ts";
import type { TlsOptions } from "./amqp/connection.ts";
import { MAX_HEARTBEAT_SECONDS, ReconnectingConnection } from "./amqp/reconnecting.ts";
import { Bus } from "./bus.ts";
import type { Tracer } from "./message/tracer.ts";
import { checkIntegers, invalid, quote, WarrenError } from "./support/errors.ts";
import { Reporter } from "./support/events.ts";
import { abortable, MAX_DELAY } from "./support/time.ts";

/** After this many milliseconds, which is more than the default timeout, a wait gets a warning. */
const LONG_WAIT = 15_000;

/** Options for {@link connect}. Durations are in milliseconds. */
export interface ConnectOptions {
  /** Overrides the URL's user. Default: `guest`. */
  username?: string;
  /**
   * Overrides the URL's password, and needs no escaping. A function is asked at each dial and, if
   * it gives a JSON Web Token, again before that expires. Default: `guest`.
   */
  password?: string | (() => string | Promise<string>);
  /** `"external"` logs in by the client certificate in `tls`. Default: `"plain"`, by password. */
  mechanism?: "plain" | "external";
  /** Certificates for an `amqps://` URL. The broker's own is always verified. */
  tls?: TlsOptions;
  /** What the management UI calls the connections. Default: `warren`. */
  name?: string;
  /**
   * A dead link is noticed within three of these. Rounded up to seconds. Default: 10 000, and longer
   * once a blocked thread has cost a connection.
   */
  heartbeat?: number;
  /**
   * How long to try for a first connection, or for a request such as `depth`. `Infinity` waits for
   * the broker. Default: 10 000.
   */
  connectTimeout?: number;
  /** How long `close` may take, and deliveries outlive their subscriber. Default: 25 000. */
  drainTimeout?: number;
  /** How much memory unconfirmed messages may take. Default: 64 MiB. */
  bufferBytes?: number;
  /** Closes the bus gracefully. */
  signal?: AbortSignal;
  /** Middleware for every publish and handler, the outermost first. See also `@warren/rx/otel`. */
  tracer?: Tracer | readonly Tracer[];
}

/**
 * Connects to a broker, or to any of a cluster's nodes. An unreachable broker is retried until
 * `connectTimeout`; a refused login, vhost or certificate fails at once. After that, the bus
 * reconnects by itself until it is closed.
 *
 * ```ts
 * import { connect } from "@warren/rx";
 *
 * await using bus = await connect("amqp://localhost");
 * await bus.fanout("greetings").publish("Hello");
 * ```
 */
export async function connect(
  url: string | readonly string[] = "amqp://localhost",
  options: ConnectOptions = {},
): Promise<Bus> {
  const password = typeof options.password === "function" ? options.password : undefined;
  const addresses = parseAddresses(url).map((address) => ({
    ...address,
    username: options.username ?? address.username,
    password: typeof options.password === "string" ? options.password : address.password,
    mechanism: options.mechanism ?? address.mechanism ?? "plain",
  }));
  if (addresses.length === 0) throw invalid("Cannot connect: the list of URLs is empty.");
  const {
    name = "warren",
    heartbeat = addresses[0].heartbeat,
    connectTimeout = addresses[0].connectTimeout ?? 10_000,
    drainTimeout = 25_000,
    bufferBytes = 64 * 1024 * 1024,
    tls,
    signal,
    tracer = [],
  } = options;
  if (heartbeat !== 0) {
    checkIntegers({ "heartbeat (milliseconds)": heartbeat }, 1000, 1000 * MAX_HEARTBEAT_SECONDS);
  }
  if (connectTimeout !== Infinity) checkIntegers({ connectTimeout }, 1, MAX_DELAY);
  checkIntegers({ drainTimeout }, 1, MAX_DELAY);
  checkIntegers({ bufferBytes }, 1);
  const plain = addresses.find((address) => !address.secure);
  if (tls && plain) {
    throw invalid(`TLS options would be ignored for ${plain.label}: its URL must be amqps://.`);
  }
  for (const { mechanism } of addresses) {
    if (mechanism === "external" ? tls?.cert && tls.key : /^(amq)?plain$/.test(mechanism)) continue;
    throw invalid(
      `Cannot log in by ${quote(mechanism)}. The mechanism is "plain", or "external" with a cert ` +
        "and a key in the tls option.",
    );
  }
  // Asked first, so that the time someone takes to answer Deno's prompt isn't on the clock.
  for (const { label } of addresses) {
    await globalThis.Deno?.permissions.request({ name: "net", host: label });
  }

  const reporter = new Reporter();
  const warn = (message: string) => reporter.report({ type: "warning", message });
  // Two connections, because during an alarm the broker stops reading from one that publishes.
  const links = ["consuming", "publishing"].map((role) =>
    new ReconnectingConnection({
      addresses,
      name: `${name} (${role})`,
      heartbeat,
      connectTimeout,
      tls,
      password,
      warn,
    })
  );
  const where = addresses.map(({ label }) => label).join(", ");
  const patience = setTimeout(() => warn(`Still waiting for RabbitMQ at ${where}.`), LONG_WAIT);
  try {
    const opened = Promise.all(links.map((link) => link.open()));
    await (signal ? abortable(opened, signal) : opened);
  } catch (error) {
    for (const link of links) link.destroy();
    throw signal?.aborted ? new WarrenError("ABORTED", "Connecting was aborted.", error) : error;
  } finally {
    clearTimeout(patience);
  }
  const settings = { heartbeat, drainTimeout, bufferBytes, signal, tracers: [tracer].flat() };
  return new Bus(links[0], links[1], reporter, settings);
}
