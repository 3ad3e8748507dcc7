import { join } from "node:path";
import { freePort } from "../../tools/broker/mod.ts";
import { until } from "../support/helpers.ts";
import { root, start } from "../support/process.ts";

export const examples = join(root, "examples");

/** Runs a task's own command, permissions included. Through `deno task`, a kill would orphan it. */
export function startTask(name, env) {
  const { tasks } = JSON.parse(Deno.readTextFileSync(join(examples, "deno.json")));
  const [, ...args] = tasks[name].split(" ");
  return start(Deno.execPath(), args, { cwd: examples, env });
}

/** Browsers and `fetch` refuse port 10080. */
function webPort() {
  const port = freePort();
  return port === 10_080 ? freePort() : port;
}

/** Starts a task that serves HTTP, and waits until it listens. */
export async function startService(name, env, port = webPort()) {
  const service = startTask(name, { ...env, PORT: String(port) });
  const url = `http://127.0.0.1:${port}`;
  let ended = false;
  service.ended.then(() => ended = true);
  await until(() => ended || service.err.includes(`Listening on ${url}`), 120_000);
  if (ended) throw new Error(`${name} ended before it listened: ${service.err}`);
  const health = async () => {
    const response = await fetch(`${url}/healthz`);
    return { status: response.status, ...await response.json() };
  };
  return Object.assign(service, { url, port, health });
}
