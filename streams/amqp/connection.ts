import { type Channel, type ChannelModel, type ConfirmChannel, connect } from "amqplib";
import { messageOf, quote, WarrenError } from "../errors.ts";
import { abortable } from "../time.ts";
import type { Address } from "./address.ts";
import { patch } from "./patches.ts";

/** Certificates and keys, each as PEM text. */
export interface TlsOptions {
  /** The authority that signed the broker's certificate, if it isn't a public one. */
  ca?: string;
  /** The client's certificate. */
  cert?: string;
  /** The private key of the client's certificate. */
  key?: string;
}

export interface DialOptions {
  name: string;
  heartbeat: number;
  tls: TlsOptions | undefined;
}

/** One live connection to one node. */
export class Connection {
  /** Resolves with the reason once the connection is gone. */
  readonly lost: Promise<unknown>;
  open = true;
  /** Why the broker has stopped reading, during an alarm. */
  blocked: string | undefined;
  onBlocked = (): void => {};
  #model: ChannelModel;
  #socket: AbortController;
  #shared: Channel | undefined;
  #turn: Promise<unknown> = Promise.resolve();

  /** Rejects with a `WarrenError` if dialling again would be no use. */
  static async dial(
    address: Address,
    { name, heartbeat, tls }: DialOptions,
    signal: AbortSignal,
  ): Promise<Connection> {
    const { secure, hostname, port, username, password } = address;
    const socket = new AbortController();
    try {
      const dialling = connect({
        protocol: secure ? "amqps" : "amqp",
        hostname,
        port,
        username,
        password,
        vhost: encodeURIComponent(address.vhost),
        heartbeat: Math.ceil(heartbeat / 1000),
      }, {
        ...tls,
        noDelay: true,
        clientProperties: { connection_name: name },
        ...{ signal: socket.signal },
      });
      const wrapped = dialling.then((model) => new Connection(model, socket, address.label));
      return await abortable(wrapped, signal);
    } catch (error) {
      socket.abort();
      throw explainDial(error, address);
    }
  }

  private constructor(model: ChannelModel, socket: AbortController, readonly label: string) {
    this.#model = model;
    this.#socket = socket;
    patch(model);
    const block = (reason?: string) => {
      this.blocked = reason;
      this.onBlocked();
    };
    model.on("blocked", block).on("unblocked", block).on("error", () => {});
    this.lost = new Promise((resolve) =>
      model.on("close", (error) => {
        this.open = false;
        // amqplib only half-closes, which leaves the socket of a frozen link open.
        socket.abort();
        resolve(error);
      })
    );
  }

  async channel(): Promise<Channel> {
    const channel = await this.#model.createChannel().catch((error) => {
      if (!/No channels left/.test(messageOf(error))) throw error;
      const message = "The broker allows no more channels, and each subscription takes one. " +
        "Let subscribers share() one, or connect another bus.";
      throw new WarrenError("REJECTED", message, error);
    });
    return channel.on("error", () => {});
  }

  async confirmChannel(): Promise<ConfirmChannel> {
    return (await this.#model.createConfirmChannel()).on("error", () => {});
  }

  /**
   * Runs requests on a shared channel, one caller at a time, since a refusal closes it. `action`
   * completes "Cannot …" in the error.
   */
  ask<T>(action: string, request: (channel: Channel) => Promise<T>): Promise<T> {
    const answer = this.#turn.then(async () => {
      this.#shared ??= (await this.channel()).on("close", () => this.#shared = undefined);
      return request(this.#shared);
    });
    this.#turn = answer.catch(() => {});
    return answer.catch((error) => Promise.reject(explain(error, action)));
  }

  close(): Promise<unknown> {
    this.#model.close().catch(() => {});
    return this.lost;
  }

  destroy(): void {
    this.#socket.abort();
  }
}

/** Resolves once the channel has closed, with the broker's error if it gave one. */
export function closing(channel: Channel): Promise<unknown> {
  let error: unknown;
  channel.on("error", (reason) => error = reason);
  return new Promise((resolve) => channel.on("close", () => resolve(error)));
}

/** The AMQP reply code of a broker's refusal. */
export function replyCode(error: unknown): unknown {
  return ((error instanceof WarrenError ? error.cause : error) as { code?: unknown })?.code;
}

/** The broker's own words, without amqplib's preamble. */
export function replyText(error: unknown): string {
  if (error instanceof WarrenError && replyCode(error)) error = error.cause;
  return /with message "(?:[A-Z_]+ - )?(.*)"$/s.exec(messageOf(error))?.[1] ?? messageOf(error);
}

/** Turns a refusal that will stand into a `WarrenError`, and leaves any other error as it is. */
export function explain(error: unknown, action: string): unknown {
  const code = replyCode(error);
  if (code !== 403 && code !== 405 && code !== 406) return error;
  const advice = /access to .* refused/.test(replyText(error))
    ? " Check the user's permissions."
    : "";
  const message = `Cannot ${action}: ${replyText(error)}.${advice}`;
  return new WarrenError(code === 403 ? "FORBIDDEN" : "REJECTED", message, error);
}

function explainDial(error: unknown, { label, username, vhost, secure }: Address): unknown {
  const said = `${replyCode(error)} ${messageOf(error)}`;
  const refusal = (code: WarrenError["code"], cause: string) =>
    new WarrenError(code, `Cannot connect to ${label}: ${cause}`, error);
  if (/ACCESS.REFUSED/.test(said)) {
    return refusal(
      "LOGIN_REFUSED",
      `it refused the login of ${quote(username)}. Check the password.`,
    );
  }
  if (/Expected ConnectionOpenOk/.test(said)) {
    const cause = `the vhost ${quote(vhost)} doesn't exist, or ${quote(username)} may not use it.`;
    return refusal("VHOST_REFUSED", cause);
  }
  if (/EPERM|Requires net access/.test(said)) {
    return refusal("PERMISSION_DENIED", `Deno denied access. Run with --allow-net=${label}.`);
  }
  if (
    secure && !/ECONNRESET/.test(said) && /CERT|SSL|TLS|SIGNATURE|PEM|alert|corrupt/i.test(said)
  ) {
    const cause = `TLS failed (${messageOf(error)}). Check the port, the CA and the certificates.`;
    return refusal("TLS_FAILED", cause);
  }
  return error;
}
