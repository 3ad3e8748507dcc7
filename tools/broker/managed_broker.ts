import { setTimeout as delay } from "node:timers/promises";
import { isTaken } from "./ports.ts";
import { probeVersion } from "./probe.ts";
import type { Broker, Launch, Runner } from "./types.ts";

const BOOT_SECONDS = 120;
const POLL_MS = 50;

/** A node's life cycle, whichever way it runs. */
export class ManagedBroker implements Broker {
  readonly url: string;
  readonly port: number;
  readonly node: string;
  version = "";
  readonly #runner: Runner;
  readonly #hasOtherListeners: boolean;
  #launch?: Launch;
  #stopped?: Promise<void>;

  constructor(runner: Runner, port: number, config = "") {
    this.url = `amqp://127.0.0.1:${port}`;
    this.port = port;
    this.node = runner.node;
    this.#runner = runner;
    this.#hasOtherListeners = config.includes("listeners.");
  }

  async ctl(...args: string[]): Promise<string> {
    if (this.#stopped) throw new Error(`Cannot run rabbitmqctl on ${this.node}: it is stopped.`);
    return await this.#runner.ctl(args);
  }

  async start(): Promise<void> {
    if (this.#stopped) throw new Error(`Cannot start ${this.node}: stop() has removed its data.`);
    const launch = this.#launch ?? this.#launchNode();
    const deadline = Date.now() + BOOT_SECONDS * 1000;

    while (this.#launch === launch && Date.now() < deadline) {
      const version = await probeVersion(this.port);
      if (version) {
        this.version = version;
        // TLS listeners open after the plain one. Asking takes a second, so others are spared it.
        if (this.#hasOtherListeners) await this.ctl("await_startup");
        return;
      }
      await delay(POLL_MS);
    }

    const reason = this.#launch === launch ? `no answer in ${BOOT_SECONDS} s` : "it exited";
    await launch.kill();
    const { stdout, stderr } = await launch.ended;
    throw new Error(`Cannot start RabbitMQ on port ${this.port}: ${reason}.\n${stdout}${stderr}`);
  }

  async kill(): Promise<void> {
    await this.#launch?.kill();
    this.#launch = undefined;
  }

  stop(): Promise<void> {
    return this.#stopped ??= this.kill().then(() => this.#runner.remove());
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }

  #launchNode(): Launch {
    requireFree(this.port);
    const launch = this.#runner.launch();
    this.#launch = launch;
    launch.ended.then(() => {
      if (this.#launch === launch) this.#launch = undefined;
    });
    return launch;
  }
}

/** Throws if `port` is taken, where another broker's answer would pass for ours. */
export function requireFree(port: number): void {
  if (!Number.isInteger(port) || port < 1 || port > 65_535) {
    throw new RangeError(`Cannot start RabbitMQ: a port runs from 1 to 65535, not ${port}.`);
  }
  if (isTaken(port)) {
    throw new Error(`Cannot start RabbitMQ: port ${port} is taken. Is a broker already running?`);
  }
}
