import { join } from "node:path";
import { COMMON_CONFIG, enabledPlugins } from "./config.ts";
import { freePort, loopbackAddresses } from "./ports.ts";
import type { Sandbox } from "./sandbox.ts";
import type { BrokerOptions, Runner } from "./types.ts";

/** Prepares a node that runs as a process of this machine. */
export function nativeRunner(sandbox: Sandbox, port: number, options: BrokerOptions): Runner {
  const node = `warren-${port}@localhost`;
  const folder = sandbox.addNode(node);
  const env = {
    RABBITMQ_NODENAME: node,
    RABBITMQ_DIST_PORT: String(freePort()),
    RABBITMQ_CONFIG_FILE: join(folder, "rabbitmq.conf"),
    RABBITMQ_ENABLED_PLUGINS_FILE: join(folder, "enabled_plugins"),
    RABBITMQ_MNESIA_BASE: join(folder, "data"),
    RABBITMQ_LOG_BASE: join(folder, "log"),
    RABBITMQ_PID_FILE: join(folder, "pid"),
    // Unbound, or several nodes would pin their busiest scheduler to the same core.
    RABBITMQ_SCHEDULER_BIND_TYPE: "u",
    // With this the script becomes the VM instead of forking it, so a kill reaches the VM.
    // The -noinput below turns the input off again.
    RABBITMQ_ALLOW_INPUT: "true",
  };
  Deno.writeTextFileSync(env.RABBITMQ_CONFIG_FILE, configText(port, options));
  Deno.writeTextFileSync(env.RABBITMQ_ENABLED_PLUGINS_FILE, enabledPlugins(options));

  return {
    node,
    launch: () => sandbox.run("rabbitmq-server", ["-noinput"], env),
    remove: () => sandbox.removeNode(node),
    async ctl(args: string[]): Promise<string> {
      const ctl = sandbox.run("rabbitmqctl", ["--node", node, ...args]);
      const { success, stdout, stderr } = await ctl.ended;
      if (success) return stdout;
      throw new Error(`rabbitmqctl ${args.join(" ")} failed: ${stderr.trim() || stdout.trim()}`);
    },
  };
}

function configText(port: number, { managementPort, config = "" }: BrokerOptions): string {
  const lines = [...COMMON_CONFIG, "distribution.listener.interface = 127.0.0.1"];
  for (const [index, address] of loopbackAddresses().entries()) {
    lines.push(`listeners.tcp.${index + 1} = ${address}:${port}`);
  }
  if (managementPort !== undefined) {
    lines.push("management.tcp.ip = 127.0.0.1", `management.tcp.port = ${managementPort}`);
  }
  return [...lines, config, ""].join("\n");
}
