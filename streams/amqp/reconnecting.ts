import { Buffer } from "node:buffer";
import { invalid, messageOf, WarrenError } from "../support/errors.ts";
import { Subject } from "../support/rx.ts";
import { abortable, backoffDelay, MAX_DELAY, sleep } from "../support/time.ts";
import type { Address } from "./address.ts";
import { BlockedThreadWatch } from "./blocked_thread.ts";
import { type ChannelLimit, Connection, type Session, type TlsOptions } from "./connection.ts";
import { replyCode } from "./refusals.ts";

export const DEFAULT_HEARTBEAT = 10_000;

/** A node that takes more milliseconds than this to answer is dialled again. */
const MAX_DIAL_TIME = 10_000;

/** The longest heartbeat that AMQP can carry. */
export const MAX_HEARTBEAT_SECONDS = 65_535;

export interface ReconnectOptions {
  addresses: Address[];
  name: string;
  /** The user's. With none, the heartbeat grows if a blocked thread has cost a connection. */
  heartbeat: number | undefined;
  connectTimeout: number;
  tls: TlsOptions | undefined;
  /** Asked at each dial, and before a token expires. */
  password?: () => string | Promise<string>;
  /** Called when a dial or a renewal fails in a way that needs someone's attention. */
  warn(message: string): void;
}

/** A connection that comes back: after its first success it redials until it is closed. */
export class ReconnectingConnection {
  current: Connection | undefined;
  /** Emits when the connection comes up, is blocked or is unblocked, and the reason when it is lost. */
  readonly changes: Subject<unknown> = new Subject();
  #options: ReconnectOptions;
  #closed = new AbortController();
  #waiting = new Set<(connection: Connection) => void>();
  #node = 0;
  #channelLimit: ChannelLimit | undefined;
  /** How many connections in a row were lost soon after they were made. */
  #shortLived = 0;
  #thread = new BlockedThreadWatch(this.#closed.signal);
  /** The block of the thread that cost the last connection, if one did, unless the user set the heartbeat. */
  #blockToCover = 0;

  constructor(options: ReconnectOptions) {
    this.#options = options;
  }

  /** Aborts when it is closed for good. */
  get signal(): AbortSignal {
    return this.#closed.signal;
  }

  async open(): Promise<void> {
    await this.#patiently(async (deadline) => {
      for (let left = this.#options.addresses.length - 1;; left--) {
        try {
          return this.#adopt(await this.#dial(deadline));
        } catch (error) {
          if (left === 0 || error instanceof WarrenError) throw error;
        }
      }
    });
  }

  /** The live connection, as soon as there is one. */
  connection(signal: AbortSignal): Promise<Connection> {
    if (this.current?.open) return Promise.resolve(this.current);
    const { promise, resolve } = Promise.withResolvers<Connection>();
    this.#waiting.add(resolve);
    return abortable(promise, signal).finally(() => this.#waiting.delete(resolve));
  }

  /** Runs a request that is safe to repeat, through reconnects, for at most `connectTimeout`. */
  run<T>(request: (session: Session) => Promise<T>): Promise<T> {
    return this.#patiently(async (deadline) =>
      abortable(request((await this.connection(deadline)).shared), deadline)
    );
  }

  /** Closes in good order, which a frozen or blocked broker may never let finish. */
  async close(): Promise<void> {
    this.#closed.abort();
    await this.current?.close();
  }

  destroy(): void {
    this.#closed.abort();
    this.current?.destroy();
  }

  async #patiently<T>(attempt: (deadline: AbortSignal) => Promise<T>): Promise<T> {
    const { addresses, connectTimeout } = this.#options;
    const timeout = connectTimeout < Infinity ? [AbortSignal.timeout(connectTimeout)] : [];
    const deadline = AbortSignal.any([this.signal, ...timeout]);
    let cause: unknown;
    for (let failures = 1; !deadline.aborted; failures++) {
      try {
        return await attempt(deadline);
      } catch (error) {
        if (error instanceof WarrenError) throw error;
        if (!deadline.aborted) cause = error;
        await sleep(backoffDelay(failures, 100, 1000), deadline);
      }
    }
    if (this.signal.aborted) throw new WarrenError("CLOSED", "The bus is closed.");
    const where = addresses.map((address) => address.label).join(", ");
    const why = (cause && (messageOf(cause) || (cause as { code?: string }).code)) ?? "no answer";
    const message = `Cannot reach RabbitMQ at ${where} within ${connectTimeout} ms: ${why}.`;
    throw new WarrenError("UNREACHABLE", message, cause);
  }

  /** Dials the next node in turn. Each gets its share of the time, so a frozen one hides no other. */
  async #dial(stop: AbortSignal, patience = 1): Promise<Connection> {
    const { addresses, connectTimeout, name, tls, heartbeat = DEFAULT_HEARTBEAT } = this.#options;
    const share = Math.min(Math.ceil(patience * connectTimeout / addresses.length), MAX_DIAL_TIME);
    const address = addresses[this.#node++ % addresses.length];
    const signal = AbortSignal.any([stop, AbortSignal.timeout(share)]);
    const password = await abortable(this.#password(address), signal);
    const dial = (heartbeat: number) =>
      Connection.dial({ ...address, password }, {
        name,
        tls,
        heartbeat,
        channelLimit: this.#channelLimit,
        onBlocked: () => this.changes.next(undefined),
      }, signal);
    const connection = await dial(Math.max(heartbeat, this.#blockToCover));
    if (connection.heartbeat >= this.#blockToCover) return connection;
    // The broker allows no heartbeat that is long enough, so there must be none.
    connection.close();
    return dial(0);
  }

  async #password(address: Address): Promise<string> {
    const password = await this.#options.password?.() ?? address.password;
    if (typeof password === "string") return password;
    throw invalid("The password function must give a string.");
  }

  /** Asks for a new token each time that half of the old one's remaining life has passed. */
  async #keepLoggedIn(connection: Connection): Promise<void> {
    const gone = new AbortController();
    connection.lost.then(() => gone.abort());
    for (let expiry; (expiry = expiryOf(connection.address.password));) {
      await sleep(Math.min(Math.max((expiry - Date.now()) / 2, 500), MAX_DELAY), gone.signal);
      if (gone.signal.aborted) return;
      try {
        const password = await this.#password(connection.address);
        if (password !== connection.address.password) await connection.renew(password);
      } catch (error) {
        if (connection.open) {
          this.#options.warn(`Cannot renew the broker's token yet: ${messageOf(error)}`);
        }
      }
    }
  }

  #adopt(connection: Connection): void {
    if (this.signal.aborted) return connection.destroy();
    this.current = connection;
    // First, so that subscriptions can't take the last channel that the broker allows.
    connection.shared.channel().catch(() => {});
    const adoptedAt = performance.now();
    connection.lost.then((error) => {
      this.#channelLimit = connection.channelLimit;
      // If something that Warren does makes the broker hang up, it must not do it ten times a second.
      const hungUp = Number(replyCode(error)) >= 500;
      this.#shortLived = hungUp && performance.now() - adoptedAt < 5000 ? this.#shortLived + 1 : 0;
      this.#redial(this.#blameBlockedThread(connection) ?? error);
    });
    if (this.#options.password) this.#keepLoggedIn(connection);
    this.changes.next(undefined);
    for (const resolve of this.#waiting) resolve(connection);
  }

  /** The broker hangs up after two silent heartbeats, and half of one may have passed before a block. */
  #blameBlockedThread({ heartbeat }: Connection): Error | undefined {
    const blocked = Math.min(Math.round(this.#thread.recentBlock() / 1000), MAX_HEARTBEAT_SECONDS);
    this.#blockToCover = 0;
    if (heartbeat === 0 || 1000 * blocked <= 1.5 * heartbeat) return undefined;
    const cause = `the thread was blocked for ${blocked} s, and sent no heartbeat`;
    if (this.#options.heartbeat !== undefined) {
      return new Error(`${cause}; raise the heartbeat option, or move that work to a Worker`);
    }
    this.#blockToCover = 1000 * blocked;
    return new Error(`${cause}; the next connection allows for that`);
  }

  async #redial(reason: unknown): Promise<void> {
    this.current = undefined;
    if (this.signal.aborted) return;
    this.changes.next(reason);
    let refusal = "";
    for (let dials = 1; !this.signal.aborted; dials++) {
      const round = Math.ceil(dials / this.#options.addresses.length);
      await sleep(backoffDelay(round + this.#shortLived), this.signal);
      try {
        // Later rounds wait longer, or a network that has become slow would never do.
        if (!this.signal.aborted) {
          return this.#adopt(await this.#dial(this.signal, Math.min(round, 4)));
        }
      } catch (error) {
        if (!(error instanceof WarrenError) || error.code === refusal) continue;
        refusal = error.code;
        this.#options.warn(`Still reconnecting. ${error.message}`);
      }
    }
  }
}

/** When a password expires, if it is a JSON Web Token that says so. */
function expiryOf(password: string): number | undefined {
  try {
    return JSON.parse(Buffer.from(password.split(".")[1], "base64url").toString()).exp * 1000;
  } catch {
    return undefined;
  }
}
