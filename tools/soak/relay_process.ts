import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { CRASHED } from "./handlers.ts";

const SCRIPT = fileURLToPath(new URL("relay.ts", import.meta.url));

/** Sends a running instance a signal, and resolves when it has exited. */
type Instance = (signal: "SIGKILL" | "SIGTERM") => Promise<unknown>;

/** Runs the relay in a process of its own, so that it can be killed, or crash and start again. */
export class RelayProcess {
  /** The most memory that any of its lives took, in bytes. */
  peakMemory = 0;
  /** How often a message has ended it. */
  crashes = 0;
  /** The instances that are running, the newest last. There are two during a deploy. */
  #instances = new Set<Instance>();

  constructor(
    readonly urls: string[],
    readonly onFailure: (error: Error) => void,
    readonly onCrash: () => void,
  ) {}

  /** Resolves when the new instance has connected, and is about to subscribe. */
  start(): Promise<unknown> {
    const args = ["run", "--allow-net=127.0.0.1", SCRIPT, ...this.urls];
    const child = spawn(Deno.execPath(), args, { stdio: ["pipe", "pipe", "inherit"] });
    const lines = createInterface(child.stdout).on("line", (line) => {
      this.peakMemory = Math.max(this.peakMemory, Number(line));
    });
    let stoppedBy: string | undefined;
    const exited = once(child, "exit").then(([code, signal]) => {
      this.#instances.delete(instance);
      if (stoppedBy === "SIGKILL" || (stoppedBy && code === 0)) return;
      if (code !== CRASHED) {
        return this.onFailure(new Error(`The relay ended by itself (${signal ?? code}).`));
      }
      this.crashes++;
      this.onCrash();
      if (!stoppedBy) this.start();
    });
    const instance: Instance = (signal) => {
      child.kill(stoppedBy = signal);
      return exited;
    };
    this.#instances.add(instance);
    return Promise.race([once(lines, "line"), exited]);
  }

  async kill(): Promise<void> {
    await Promise.all([...this.#instances].map((stop) => stop("SIGKILL")));
  }

  /** Closes the running instance gracefully, just as a new one subscribes. */
  async deploy(): Promise<void> {
    await this.start();
    await Promise.all([...this.#instances].slice(0, -1).map((stop) => stop("SIGTERM")));
  }
}
