import { COMMON_CONFIG, DEFAULT_VERSION, enabledPlugins } from "./config.ts";
import { loopbackAddresses } from "./ports.ts";
import { capture, runInstaller, succeeds } from "./programs.ts";
import { deferCommand } from "./supervisor.ts";
import type { BrokerOptions, Launch, Runner } from "./types.ts";

const IMAGE = `rabbitmq:${DEFAULT_VERSION}-management`;

// The files travel in the environment, because an engine in a VM may not see our folders.
const ENTRYPOINT = `
printf %s "$WARREN_CONFIG" >/etc/rabbitmq/conf.d/90-warren.conf
printf %s "$WARREN_PLUGINS" >/etc/rabbitmq/enabled_plugins
exec docker-entrypoint.sh rabbitmq-server
`;

/** Prepares a node that runs in a container. */
export async function dockerRunner(port: number, options: BrokerOptions): Promise<Runner> {
  if (!await succeeds(["docker", "image", "inspect", IMAGE])) {
    await runInstaller(`the Docker image ${IMAGE}`, ["docker", "pull", IMAGE]);
  }

  const name = `warren-broker-${crypto.randomUUID().slice(0, 8)}`;
  const remove = deferCommand(["docker", "rm", "--force", "--volumes", name]);
  try {
    await capture(createCommand(name, port, options));
  } catch (error) {
    await remove();
    throw error;
  }
  return {
    node: `rabbit@${name}`,
    launch: () => launch(name),
    ctl: (args) => capture(["docker", "exec", name, "rabbitmqctl", ...args]),
    remove,
  };
}

function createCommand(name: string, port: number, options: BrokerOptions): string[] {
  const { managementPort, config = "" } = options;
  const command = ["docker", "create", "--name", name, "--hostname", name];
  for (const address of loopbackAddresses()) {
    const host = address.includes(":") ? `[${address}]` : address;
    command.push("--publish", `${host}:${port}:5672`);
  }
  if (managementPort !== undefined) command.push("--publish", `127.0.0.1:${managementPort}:15672`);
  command.push("--env", `WARREN_CONFIG=${[...COMMON_CONFIG, config, ""].join("\n")}`);
  command.push("--env", `WARREN_PLUGINS=${enabledPlugins(options)}`);
  return [...command, "--entrypoint", "sh", IMAGE, "-c", ENTRYPOINT];
}

function launch(name: string): Launch {
  const ended = capture(["docker", "start", name])
    .then(() => capture(["docker", "wait", name]))
    .then(() => capture(["docker", "logs", "--tail", "40", name]))
    .then((stdout) => ({ stdout, stderr: "" }))
    .catch((error: Error) => ({ stdout: "", stderr: error.message }));
  return {
    ended,
    async kill(): Promise<void> {
      // This fails only for a container that isn't running.
      if (await succeeds(["docker", "kill", name])) await ended;
    },
  };
}
