import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { CRASHED } from "./handlers.ts";

const SCRIPT = fileURLToPath(new URL("relay.ts", import.meta.url));

/** Runs the relay in a process of its own, so that it can be killed, or crash and start again. */
export class RelayProcess {
  /** The most memory that any of its lives took, in bytes. */
  peakMemory = 0;
  /** How often a message has ended it. */
  crashes = 0;
  onCrash = (): void => {};
  #kill = (): Promise<unknown> => Promise.resolve();

  constructor(readonly urls: string[], readonly onFailure: (error: Error) => void) {}

  start(): void {
    const args = ["run", "--allow-net=127.0.0.1", SCRIPT, ...this.urls];
    const child = spawn(Deno.execPath(), args, { stdio: ["pipe", "pipe", "inherit"] });
    createInterface(child.stdout).on("line", (line) => {
      this.peakMemory = Math.max(this.peakMemory, Number(line));
    });
    let killed = false;
    const exited = once(child, "exit").then(([code, signal]) => {
      if (killed) return;
      if (code !== CRASHED) {
        return this.onFailure(new Error(`The relay ended by itself (${signal ?? code}).`));
      }
      this.crashes++;
      this.onCrash();
      this.start();
    });
    this.#kill = () => {
      killed = true;
      child.kill("SIGKILL");
      return exited;
    };
  }

  async kill(): Promise<void> {
    await this.#kill();
  }
}
