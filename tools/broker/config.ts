import type { BrokerOptions } from "./types.ts";

/** The RabbitMQ that conda-forge and Docker are asked for. docker-compose.yml names it too. */
export const DEFAULT_VERSION = "4.2";

/** The lines of `rabbitmq.conf` that every broker gets, however it runs. */
export const COMMON_CONFIG: string[] = [
  // A nearly full disk would raise an alarm that blocks every publisher.
  "disk_free_limit.absolute = 10MB",
];

/** The text of an `enabled_plugins` file. */
export function enabledPlugins({ managementPort, plugins = [] }: BrokerOptions): string {
  const names = managementPort === undefined ? plugins : ["rabbitmq_management", ...plugins];
  return `[${names.join(",")}].\n`;
}
