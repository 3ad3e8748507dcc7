import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { which } from "./programs.ts";

/** A RabbitMQ on this machine. */
export interface Installation {
  /** The folder with `rabbitmq-server` and `rabbitmqctl` themselves, not their wrappers. */
  scripts: string;
  /** The folder with the `erl` and `epmd` that belong to it. */
  erlang: string;
}

// Often missing from an ordinary user's PATH.
const USUAL_FOLDERS = ["/usr/lib/rabbitmq/bin", "/opt/homebrew/sbin", "/usr/local/sbin"];

/** The RabbitMQ that is on `PATH` or in one of the usual places. */
export function findInstallation(): Installation | undefined {
  const onPath = which("rabbitmq-server");
  const folder = onPath ? dirname(onPath) : USUAL_FOLDERS.find(holdsServer);
  return folder ? installationAt(folder) : undefined;
}

/** The RabbitMQ whose `rabbitmq-server`, or a wrapper of it, is in `folder`. */
export function installationAt(folder: string): Installation {
  if (!holdsServer(folder)) {
    throw new Error(`Cannot run RabbitMQ from "${folder}": it holds no rabbitmq-server.`);
  }
  const scripts = unwrap(folder);
  return { scripts, erlang: findErlang(scripts) };
}

function holdsServer(folder: string): boolean {
  return existsSync(join(folder, "rabbitmq-server"));
}

// Packages put a wrapper on PATH that switches to the system's user or its data folder.
// The real scripts are the ones that lie next to rabbitmq-env.
function unwrap(folder: string): string {
  const target = dirname(Deno.realPathSync(join(folder, "rabbitmq-server")));
  const candidates = [target, join(target, "../lib/rabbitmq/bin")];
  return candidates.find((path) => existsSync(join(path, "rabbitmq-env"))) ?? target;
}

// Each RabbitMQ supports few Erlang releases, so the one under its own prefix beats PATH's.
function findErlang(scripts: string): string {
  for (let prefix = scripts; prefix !== dirname(prefix); prefix = dirname(prefix)) {
    if (existsSync(join(prefix, "bin/epmd"))) return join(prefix, "bin");
  }
  const epmd = which("epmd");
  if (epmd) return dirname(epmd);
  throw new Error(`Cannot run RabbitMQ from "${scripts}": Erlang's epmd is not on PATH.`);
}
