import { Buffer } from "node:buffer";
import { type Channel, type ChannelModel, connect, credentials } from "npm:amqplib@2.4.6";
import { messageOf, WarrenError } from "../support/errors.ts";
import { abortable, KeyedMutex } from "../support/time.ts";
import type { Address } from "./address.ts";
import { heartbeatOf, readDeliveries, serverVersion, socketOf } from "./internals.ts";
import { explain, explainDial, replyCode, replyText } from "./refusals.ts";

export type { Channel };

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
  /** What the last connection had learned. */
  channelLimit?: ChannelLimit;
  /** Called when an alarm blocks or unblocks the connection. */
  onBlocked?(): void;
}

/**
 * How many channels the broker has shown that it allows, and until when to believe that. It shows
 * the number only by refusing a channel that was opened alone.
 */
export interface ChannelLimit {
  count: number;
  until: number;
}

/** One live connection to one node. */
export class Connection {
  /** Resolves with the reason once the connection is gone. */
  readonly lost: Promise<unknown>;
  /** For requests that have no channel of their own. */
  readonly shared: Session = new Session(this);
  open = true;
  /** Why the broker has stopped reading, during an alarm. */
  blocked: string | undefined;
  channelLimit: ChannelLimit;
  #channels = 0;
  #opening = 0;
  #mutex = new KeyedMutex();
  #model: ChannelModel;
  #socket: AbortController;

  /** Rejects with a `WarrenError` if dialling again would be no use. */
  static async dial(
    address: Address,
    options: DialOptions,
    signal: AbortSignal,
  ): Promise<Connection> {
    const { secure, mechanism, vhost, ...place } = address;
    const socket = new AbortController();
    const dial = () =>
      connect({
        ...place,
        protocol: secure ? "amqps" : "amqp",
        vhost: encodeURIComponent(vhost),
        heartbeat: Math.ceil(options.heartbeat / 1000),
      }, {
        ...options.tls,
        ...mechanism === "external" && { credentials: credentials.external() },
        noDelay: true,
        // With no heartbeat, only TCP can notice a dead link.
        keepAlive: options.heartbeat === 0,
        keepAliveDelay: 10_000,
        clientProperties: { connection_name: options.name },
        ...{ signal: socket.signal },
      });
    try {
      const dialled = dial().then((model) => new Connection(model, socket, address, options));
      return await abortable(dialled, signal);
    } catch (error) {
      socket.abort();
      throw explainDial(error, address);
    }
  }

  private constructor(
    model: ChannelModel,
    socket: AbortController,
    public address: Address,
    readonly options: DialOptions,
  ) {
    this.#model = model;
    this.#socket = socket;
    this.channelLimit = options.channelLimit ?? { count: Infinity, until: 0 };
    readDeliveries(model);
    const block = (reason?: string) => {
      this.blocked = reason;
      options.onBlocked?.();
    };
    model.on("blocked", block).on("unblocked", block).on("error", (error) => {
      // A channel too many closes the whole connection, so the next one must not try that again.
      if (!/number of channels|channel limit/.test(messageOf(error))) return;
      const count = this.#opening === 1 ? this.#channels : Infinity;
      this.channelLimit = { count, until: performance.now() + 60_000 };
    });
    this.lost = new Promise((resolve) =>
      model.on("close", (error) => {
        this.open = false;
        // amqplib only half-closes, which leaves the socket of a frozen link open.
        socketOf(model).destroy();
        resolve(error);
      })
    );
  }

  /** The heartbeat in milliseconds, which amqplib lowers to the broker's own if that is shorter. */
  get heartbeat(): number {
    return 1000 * heartbeatOf(this.#model);
  }

  /** Whether the broker is this version of RabbitMQ, or a later one. */
  isAtLeast(major: number, minor = 0): boolean {
    const [hasMajor, hasMinor] = serverVersion(this.#model);
    return hasMajor > major || (hasMajor === major && hasMinor >= minor);
  }

  /** Whether the broker has lately refused a channel, so that they are opened one at a time. */
  get hitChannelLimit(): boolean {
    return performance.now() < this.channelLimit.until;
  }

  channel({ confirm = false } = {}): Promise<Channel> {
    return this.hitChannelLimit
      ? this.#mutex.run("", () => this.#open(confirm))
      : this.#open(confirm);
  }

  async #open(confirm: boolean): Promise<Channel> {
    const known = this.channelLimit;
    if (this.hitChannelLimit && this.#channels >= known.count) throw new ChannelLimitError();
    this.#opening++;
    try {
      const channel = await this.#model[confirm ? "createConfirmChannel" : "createChannel"]();
      this.#channels++;
      return channel.on("error", () => {}).on("close", () => this.#channels--);
    } catch (error) {
      const refused = this.channelLimit !== known && this.channelLimit.count < Infinity;
      const tooMany = refused || /No channels left/.test(messageOf(error));
      throw tooMany ? new ChannelLimitError(error) : error;
    } finally {
      this.#opening--;
    }
  }

  /** Makes a request that the broker may answer by closing the connection, on one of its own. */
  async askAside<T>(action: string, request: (channel: Channel) => Promise<T>): Promise<T> {
    const aside = await Connection.dial(this.address, this.options, AbortSignal.timeout(10_000))
      .catch(() => this);
    try {
      return await aside.shared.ask(action, request);
    } catch (error) {
      const reason = aside.open ? undefined : await aside.lost;
      if (replyCode(reason) !== 541) throw error;
      throw new WarrenError("REJECTED", `Cannot ${action}: ${replyText(reason)}`, reason);
    } finally {
      if (aside !== this) await aside.close();
    }
  }

  /** Logs in again on the live connection. The broker closes it if the password is no good. */
  async renew(password: string): Promise<void> {
    this.address = { ...this.address, password };
    await this.#model.updateSecret(Buffer.from(password), "renewal");
  }

  close(): Promise<unknown> {
    this.#model.close().catch(() => {});
    return this.lost;
  }

  destroy(): void {
    if (this.open) this.#socket.abort();
  }
}

/** The broker has refused a channel. It may allow one later, when others have closed. */
export class ChannelLimitError extends WarrenError {
  constructor(cause?: unknown) {
    const message = "The broker allows no more channels, and each subscription takes one. " +
      "Let subscribers share() one, or have the limit raised.";
    super("REJECTED", message, cause);
  }
}

/** A channel for requests. They go one at a time, since a refusal closes it; it then opens anew. */
export class Session {
  #channel: Channel | undefined;
  #mutex = new KeyedMutex();

  constructor(readonly connection: Connection) {}

  /** `action` completes "Cannot …" in the error. */
  ask<T>(action: string, request: (channel: Channel) => T | Promise<T>): Promise<T> {
    const answer = this.#mutex.run("", async () => {
      this.#channel ??= (await this.connection.channel())
        .on("close", () => this.#onClose());
      return request(this.#channel);
    });
    return answer.catch((error) => Promise.reject(explain(error, action)));
  }

  channel(): Promise<Channel> {
    return this.ask("open a channel", (channel) => channel);
  }

  async close(): Promise<void> {
    await this.#mutex.idle();
    await this.#channel?.close().catch(() => {});
  }

  #onClose(): void {
    this.#channel = undefined;
    // Otherwise a subscription could take the last channel that the broker allows.
    if (this === this.connection.shared) this.channel().catch(() => {});
  }
}

/** Resolves once the channel has closed, with the broker's error if it gave one. */
export function closing(channel: Channel): Promise<unknown> {
  let error: unknown;
  channel.on("error", (reason) => error = reason);
  return new Promise((resolve) => channel.on("close", () => resolve(error)));
}
