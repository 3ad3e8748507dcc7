import { parseAddress, redact } from "./amqp/address.ts";
import type { TlsOptions } from "./amqp/connection.ts";
import { Link } from "./amqp/link.ts";
import { Bus } from "./bus.ts";
import { checkIntegers, invalid, WarrenError } from "./errors.ts";
import { abortable, MAX_DELAY } from "./time.ts";
import type { Tracer } from "./tracer.ts";

/** Options for {@link connect}. Durations are in milliseconds. */
export interface ConnectOptions {
  /** Overrides the URL's user. Default: `guest`. */
  username?: string;
  /** Overrides the URL's password, and needs no escaping. Default: `guest`. */
  password?: string;
  /** Certificates for an `amqps://` URL. The broker's own is always verified. */
  tls?: TlsOptions;
  /** What the management UI calls the connections. Default: `warren`. */
  name?: string;
  /** A dead link is noticed within three of these. Rounded up to seconds. Default: 10 000. */
  heartbeat?: number;
  /** How long to try for a first connection, or for a request such as `depth`. Default: 10 000. */
  connectTimeout?: number;
  /** How long `close` may take, and deliveries outlive their subscriber. Default: 25 000. */
  drainTimeout?: number;
  /** How much memory unconfirmed messages may take. Default: 64 MiB. */
  bufferBytes?: number;
  /** Closes the bus gracefully. */
  signal?: AbortSignal;
  /** Makes spans for publishes and handlers. See `@warren/rx/otel`. */
  tracer?: Tracer;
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
  const addresses = [url].flat().map(parseAddress).map((address) => ({
    ...address,
    username: options.username ?? address.username,
    password: options.password ?? address.password,
  }));
  if (addresses.length === 0) throw invalid("Cannot connect: the list of URLs is empty.");
  const {
    name = "warren",
    heartbeat = addresses[0].heartbeat ?? 10_000,
    connectTimeout = 10_000,
    drainTimeout = 25_000,
    bufferBytes = 64 * 1024 * 1024,
    tls,
    signal,
    tracer,
  } = options;
  if (heartbeat !== 0) checkIntegers({ "heartbeat (milliseconds)": heartbeat }, 1000, 65_535_000);
  checkIntegers({ connectTimeout, drainTimeout }, 1, MAX_DELAY);
  checkIntegers({ bufferBytes }, 1);
  const plain = addresses.find((address) => !address.secure);
  if (tls && plain) {
    throw invalid(`TLS options would be ignored for ${plain.label}: its URL must be amqps://.`);
  }
  // Asked first, so that the time someone takes to answer Deno's prompt isn't on the clock.
  for (const { label } of addresses) {
    await globalThis.Deno?.permissions.request({ name: "net", host: label });
  }

  // Two connections, because during an alarm the broker stops reading from one that publishes.
  const links = ["consuming", "publishing"].map((role) =>
    new Link({ addresses, name: `${name} (${role})`, heartbeat, connectTimeout, tls })
  );
  try {
    const opened = Promise.all(links.map((link) => link.open()));
    await (signal ? abortable(opened, signal) : opened);
  } catch (error) {
    for (const link of links) link.destroy();
    throw signal?.aborted ? new WarrenError("ABORTED", "Connecting was aborted.", error) : error;
  }
  const settings = { heartbeat, drainTimeout, bufferBytes, signal, tracer };
  return new Bus(links[0], links[1], { ...settings, url: redact(addresses[0]) });
}
