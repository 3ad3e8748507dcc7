import { messageOf, WarrenError } from "../errors.ts";
import { abortable, backoffDelay, sleep } from "../time.ts";
import type { Address } from "./address.ts";
import { Connection, type DialOptions } from "./connection.ts";

export interface LinkOptions extends DialOptions {
  addresses: Address[];
  connectTimeout: number;
}

/** A connection that comes back: after its first success it redials until it is closed. */
export class Link {
  current: Connection | undefined;
  /** Called when the link goes down, comes up, is blocked or is unblocked. */
  onChange = (_error?: unknown): void => {};
  /** Called when a redial is turned away for a reason that needs someone's attention. */
  onRefused = (_error: WarrenError): void => {};
  #options: LinkOptions;
  #closed = new AbortController();
  #waiting = new Set<(connection: Connection) => void>();
  #node = 0;

  constructor(options: LinkOptions) {
    this.#options = options;
  }

  /** Aborts when the link is closed for good. */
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
  run<T>(request: (connection: Connection) => Promise<T>): Promise<T> {
    return this.#patiently(async (deadline) =>
      abortable(request(await this.connection(deadline)), deadline)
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
    const deadline = AbortSignal.any([this.signal, AbortSignal.timeout(connectTimeout)]);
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
  #dial(signal: AbortSignal, patience = 1): Promise<Connection> {
    const { addresses, connectTimeout } = this.#options;
    const share = AbortSignal.timeout(Math.ceil(patience * connectTimeout / addresses.length));
    const address = addresses[this.#node++ % addresses.length];
    return Connection.dial(address, this.#options, AbortSignal.any([signal, share]));
  }

  #adopt(connection: Connection): void {
    if (this.signal.aborted) return connection.destroy();
    this.current = connection;
    connection.onBlocked = () => this.onChange();
    connection.lost.then((error) => this.#redial(error));
    this.onChange();
    for (const resolve of this.#waiting) resolve(connection);
  }

  async #redial(reason: unknown): Promise<void> {
    this.current = undefined;
    if (this.signal.aborted) return;
    this.onChange(reason);
    let refusal = "";
    for (let dials = 1; !this.signal.aborted; dials++) {
      const round = Math.ceil(dials / this.#options.addresses.length);
      await sleep(backoffDelay(round), this.signal);
      try {
        // Later rounds wait longer, or a network that has become slow would never do.
        if (!this.signal.aborted) {
          return this.#adopt(await this.#dial(this.signal, Math.min(round, 4)));
        }
      } catch (error) {
        if (!(error instanceof WarrenError) || error.code === refusal) continue;
        refusal = error.code;
        this.onRefused(error);
      }
    }
  }
}
