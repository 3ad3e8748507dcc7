import { join } from "node:path";
import type { Installation } from "./installation.ts";
import { freePort } from "./ports.ts";
import { supervise, type Supervised } from "./supervisor.ts";

// ERL_AFLAGS reaches every Erlang VM, rabbitmqctl and the broker's short-lived helpers included.
const ERLANG_FLAGS = [
  // Any of them would otherwise start an epmd daemon, which never exits.
  "-start_epmd false",
  "-kernel inet_dist_use_interface {127,0,0,1}",
  // Idle schedulers spin by default, and take the cores from the clients.
  "+sbwt none +sbwtdcpu none +sbwtdio none",
];

/**
 * What a broker, or all the nodes of a cluster, run in: a temporary folder, an Erlang cookie and an
 * epmd of their own. It takes nothing from the machine's RabbitMQ settings.
 */
export class Sandbox {
  readonly folder: string = Deno.makeTempDirSync({ prefix: "warren-broker-" });
  readonly #scripts: string;
  readonly #env: Record<string, string>;
  readonly #processes = new Set<Supervised>();
  readonly #nodes = new Set<string>();

  constructor({ scripts, erlang }: Installation) {
    this.#scripts = scripts;
    this.#env = {
      HOME: this.folder,
      PATH: `${erlang}:${Deno.env.get("PATH") ?? ""}:/usr/bin:/bin`,
      // Without it, rabbitmqctl prints Latin-1.
      LC_ALL: Deno.build.os === "darwin" ? "en_US.UTF-8" : "C.UTF-8",
      ERL_AFLAGS: ERLANG_FLAGS.join(" "),
      ERL_EPMD_ADDRESS: "127.0.0.1",
      ERL_EPMD_PORT: String(freePort()),
      // These two don't exist: naming them hides the ones in /etc.
      RABBITMQ_CONF_ENV_FILE: join(this.folder, "rabbitmq-env.conf"),
      RABBITMQ_ADVANCED_CONFIG_FILE: join(this.folder, "advanced.config"),
    };
    this.#supervise([join(erlang, "epmd")], {});
    Deno.writeTextFileSync(join(this.folder, ".erlang.cookie"), crypto.randomUUID(), {
      mode: 0o400,
    });
  }

  /** Runs one of RabbitMQ's scripts. */
  run(script: string, args: string[], env: Record<string, string> = {}): Supervised {
    return this.#supervise([join(this.#scripts, script), ...args], env);
  }

  /** Makes a folder for a node and returns its path. */
  addNode(node: string): string {
    const folder = join(this.folder, node);
    Deno.mkdirSync(folder);
    this.#nodes.add(node);
    return folder;
  }

  /** Removes a node's folder. With the last node, the sandbox and all its processes go too. */
  async removeNode(node: string): Promise<void> {
    await Deno.remove(join(this.folder, node), { recursive: true });
    this.#nodes.delete(node);
    if (this.#nodes.size > 0) return;
    await Promise.all([...this.#processes].map((process) => process.kill()));
    await Deno.remove(this.folder, { recursive: true });
  }

  #supervise(command: string[], env: Record<string, string>): Supervised {
    const process = supervise(command, this.folder, { ...this.#env, ...env });
    this.#processes.add(process);
    process.ended.then(() => this.#processes.delete(process));
    return process;
  }
}
